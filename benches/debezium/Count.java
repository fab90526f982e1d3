import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Count PORT SLOT ROWS FILE: writes to FILE the microseconds from the engine's start until it has delivered ROWS rows.
 * The JVM's start is not timed, and records are neither serialized nor stored.
 */
public class Count {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.setProperty("name", "bench");
        settings.setProperty("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.setProperty("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.setProperty("topic.prefix", "bench");
        settings.setProperty("database.hostname", "127.0.0.1");
        settings.setProperty("database.port", args[0]);
        settings.setProperty("database.user", "postgres");
        settings.setProperty("database.dbname", "postgres");
        settings.setProperty("plugin.name", "pgoutput");
        settings.setProperty("slot.name", args[1]);
        settings.setProperty("publication.name", "bench");
        settings.setProperty("publication.autocreate.mode", "disabled");
        settings.setProperty("table.include.list", "public.orders");
        settings.setProperty("snapshot.mode", "never");
        // The default, 500 ms, would be most of a short run.
        settings.setProperty("poll.interval.ms", "10");

        long rows = Long.parseLong(args[2]);
        var seen = new AtomicLong();
        var finished = new CompletableFuture<Long>();
        var engine = DebeziumEngine.create(Connect.class)
            .using(settings)
            .using((success, message, error) -> finished.completeExceptionally(new Exception(message, error)))
            .notifying((records, committer) -> {
                if (seen.addAndGet(records.size()) >= rows) finished.complete(System.nanoTime());
                if (!records.isEmpty()) committer.markProcessed(records.get(records.size() - 1));
                committer.markBatchFinished();
            })
            .build();

        long start = System.nanoTime();
        new Thread(engine).start();
        try {
            Files.writeString(Path.of(args[3]), Long.toString((finished.get() - start) / 1000));
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(seen.get() == rows ? 0 : 1);
    }
}
