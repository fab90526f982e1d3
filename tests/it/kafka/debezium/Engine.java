import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;

/** Engine PORT PREFIX: prints Debezium's messages, one a line, as Kafka Connect would write them. */
public class Engine {
    static final JsonConverter CONVERTER = new JsonConverter();

    public static void main(String[] args) throws Exception {
        CONVERTER.configure(Map.of(), false);
        var settings = new Properties();
        settings.setProperty("name", "peer");
        settings.setProperty("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.setProperty("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.setProperty("database.hostname", "127.0.0.1");
        settings.setProperty("database.port", args[0]);
        settings.setProperty("database.user", "postgres");
        settings.setProperty("database.dbname", "postgres");
        settings.setProperty("topic.prefix", args[1]);
        settings.setProperty("plugin.name", "pgoutput");
        settings.setProperty("publication.name", "peer");
        settings.setProperty("publication.autocreate.mode", "disabled");
        settings.setProperty("schema.include.list", "public");
        settings.setProperty("table.exclude.list", "public.marker");
        settings.setProperty("poll.interval.ms", "20");
        // The settings that docs/consuming.md names.
        settings.setProperty("provide.transaction.metadata", "true");
        settings.setProperty("skipped.operations", "none");
        DebeziumEngine.create(Connect.class).using(settings).notifying(event -> print(event.value())).build().run();
    }

    static void print(SourceRecord record) {
        var headers = new TreeMap<String, String>();
        var converter = new SimpleHeaderConverter();
        record.headers().forEach(it -> headers.put(it.key(), text(converter.fromConnectHeader("", it.key(), it.schema(), it.value()))));
        var line = new ObjectMapper().createObjectNode().put("topic", record.topic()).putPOJO("headers", headers);
        line.put("key", text(CONVERTER.fromConnectData("", record.keySchema(), record.key())));
        line.put("value", text(CONVERTER.fromConnectData("", record.valueSchema(), record.value())));
        System.out.writeBytes((line + "\n").getBytes(StandardCharsets.UTF_8));
        System.out.flush();
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
