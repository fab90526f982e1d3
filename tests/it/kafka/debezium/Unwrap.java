import io.debezium.transforms.ExtractNewRecordState;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkRecord;

/** Unwrap FILE FIELDS: reads messages' values, a line each, as a sink would, and prints the added fields of each. */
public class Unwrap {
    public static void main(String[] args) throws Exception {
        var converter = new JsonConverter();
        converter.configure(Map.of(), false);
        var unwrap = new ExtractNewRecordState<SinkRecord>();
        unwrap.configure(Map.of("add.fields", args[1], "delete.tombstone.handling.mode", "rewrite"));
        for (String line : Files.readAllLines(Path.of(args[0]))) {
            var value = converter.toConnectData("topic", line.getBytes(StandardCharsets.UTF_8));
            ((Struct) value.value()).validate();
            var row = (Struct) unwrap.apply(new SinkRecord("topic", 0, null, null, value.schema(), value.value(), 0)).value();
            var added = Arrays.stream(args[1].split(",")).map(name -> String.valueOf(row.get("__" + name.replace('.', '_'))));
            System.out.println(String.join(" ", added.toList()));
        }
    }
}
