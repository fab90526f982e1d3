"""Prints a capture's transactions until the queue is drained.

It learns the API from the server by reflection, so nothing has to be generated:

    pip install -r examples/requirements.txt
    python3 examples/subscribe.py 127.0.0.1:7521 CAPTURE SUBSCRIBER
"""

import argparse
import sys
from typing import Any

from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import grpc

SERVICE = "tailrace.v1.LcrService"


class LcrService:
    """Calls a method by name, with the request's fields as keywords."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))

    def call(self, name: str, **fields: object) -> Any:
        method = self.pool.FindServiceByName(SERVICE).methods_by_name[name]
        request = GetMessageClass(method.input_type)
        response = GetMessageClass(method.output_type)
        channel = self.channel
        stub = channel.unary_stream if method.server_streaming else channel.unary_unary
        path = f"/{SERVICE}/{name}"
        return stub(path, request.SerializeToString, response.FromString)(
            request(**fields)
        )


def describe(lcr: Any) -> str:
    kind = lcr.WhichOneof("kind")
    if kind is None:
        sys.exit(f"stopping at {lcr.position}: an LCR of an unknown kind")
    return f"{lcr.position} {kind} {MessageToDict(getattr(lcr, kind))}"


def follow(service: LcrService, capture: str, subscriber: str) -> None:
    who = {"capture": capture, "subscriber": subscriber}
    for response in service.call("Subscribe", create_subscriber=True, **who):
        finished = None
        for lcr in response.lcrs:
            print(describe(lcr))
            if lcr.HasField("commit") or not lcr.transaction_id:
                finished = lcr.position
        # Acknowledge only whole transactions, and only once they are safe.
        sys.stdout.flush()
        if finished:
            service.call("Acknowledge", position=finished, **who)
        if response.heartbeat.abort_reason:
            sys.exit(f"the capture has aborted: {response.heartbeat.abort_message}")
        if response.heartbeat.end_of_queue:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a capture's transactions.")
    for name in ("address", "capture", "subscriber"):
        parser.add_argument(name)
    args = parser.parse_args()
    with grpc.insecure_channel(args.address) as channel:
        try:
            follow(LcrService(channel), args.capture, args.subscriber)
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
