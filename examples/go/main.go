// Applies a capture's changes to a SQLite file exactly once, wherever it is killed.
//
//	buf generate
//	go -C examples/go run . 127.0.0.1:7521 CAPTURE SUBSCRIBER /tmp/replica.db
//
// It copies no existing rows, and stops if a table's columns change.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	_ "modernc.org/sqlite"

	pb "replica/gen/tailrace/v1"
)

const maxJoinedBytes = 64 << 20

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: replica ADDRESS CAPTURE SUBSCRIBER FILE")
	}
	log.Fatal(run(os.Args[1], os.Args[2], os.Args[3], os.Args[4]))
}

func run(address, capture, subscriber, file string) error {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	if err != nil {
		return err
	}
	_, err = db.Exec(`CREATE TABLE IF NOT EXISTS tailrace AS SELECT '' AS position, 0 AS epoch, '' AS capture_id`)
	if err != nil {
		return err
	}
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		// Without pings, a connection that a firewall has forgotten would be waited on for hours.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxJoinedBytes+4<<20)))
	if err != nil {
		return err
	}
	for {
		err := follow(db, pb.NewLcrServiceClient(connection), capture, subscriber)
		if status.Code(err) != codes.Unavailable {
			return err
		}
		log.Print("trying again: ", err)
		time.Sleep(time.Second)
	}
}

// follow goes on from the stored position, which it commits together with each transaction's rows.
func follow(db *sql.DB, client pb.LcrServiceClient, capture, subscriber string) error {
	// Cancelling also rolls back a transaction that has not arrived whole.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var position, captureID string
	var epoch uint64
	if err := db.QueryRow(`SELECT * FROM tailrace`).Scan(&position, &epoch, &captureID); err != nil {
		return err
	}
	stream, err := client.Subscribe(ctx, &pb.SubscribeRequest{
		Capture: capture, Subscriber: subscriber, CreateSubscriber: true,
		AfterPosition: position, Epoch: epoch, CaptureId: captureID,
		WithDefinitions: true, MaxJoinedBytes: maxJoinedBytes,
	})
	if err != nil {
		return err
	}
	var tx *sql.Tx
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if heartbeat := response.Heartbeat; heartbeat != nil {
			if heartbeat.AbortReason != "" {
				return fmt.Errorf("the capture has aborted: %s", heartbeat.AbortMessage)
			}
			epoch, captureID = heartbeat.Epoch, heartbeat.CaptureId
		}
		before := position
		for _, lcr := range response.Lcrs {
			if tx == nil {
				if tx, err = db.BeginTx(ctx, nil); err != nil {
					return err
				}
			}
			if err := apply(tx, lcr); err != nil {
				return fmt.Errorf("at position %s: %w", lcr.Position, err)
			}
			if lcr.GetCommit() == nil && lcr.TransactionId != "" {
				continue
			}
			const advance = `UPDATE tailrace SET position = ?, epoch = ?, capture_id = ? WHERE position = ?`
			if err := changeOneRow(tx, advance, lcr.Position, epoch, captureID, position); err != nil {
				return fmt.Errorf("is another process writing this file? %w", err)
			}
			if err := tx.Commit(); err != nil {
				return err
			}
			tx, position = nil, lcr.Position
		}
		// This only lets the queue shrink. Exactly-once does not depend on it.
		if position != before {
			done := &pb.AcknowledgeRequest{Capture: capture, Subscriber: subscriber, Position: position, Epoch: epoch}
			if _, err := client.Acknowledge(ctx, done); err != nil {
				return err
			}
		}
	}
}
