import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.math.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.time.*;
import java.time.temporal.ChronoUnit;
import java.util.*;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.json.JsonConverter;

/** Reads keys and values, a line each, with Kafka Connect's converter, and compares them with the simulator's truth. */
public class Compare {
    static final JsonConverter CONVERTER = new JsonConverter();
    static final LocalDateTime EPOCH = LocalDateTime.of(1970, 1, 1, 0, 0);
    static Iterator<String> lines;

    public static void main(String[] args) throws Exception {
        CONVERTER.configure(Map.of(), false);
        lines = Files.readAllLines(Path.of(args[1])).iterator();
        List<String> truth = Files.readAllLines(Path.of(args[0]));
        ObjectMapper mapper = new ObjectMapper();
        for (String line : truth) {
            JsonNode change = mapper.readTree(line), before = change.get("old");
            ObjectNode after = mapper.createObjectNode();
            for (String side : List.of("old", "new")) {
                if (change.has(side)) after.setAll((ObjectNode) change.get(side));
            }
            String op = change.get("op").asText();
            boolean keepsKey = op.equals("UPDATE") && before.elements().next().equals(after.elements().next());
            if (keepsKey) expect(change, "u", before, after);
            if (!keepsKey && !op.equals("INSERT")) expect(change, "d", before, null);
            if (!keepsKey && !op.equals("DELETE")) expect(change, "c", null, after);
        }
        check(!lines.hasNext(), "there are more messages");
        System.out.println(truth.size() + " changes agree");
    }

    static void expect(JsonNode change, String op, JsonNode before, JsonNode after) {
        Struct key = next(), value = next();
        check(value.getString("op").equals(op), value + " is not " + change);
        check(value.getStruct("source").getString("txId").equals(change.get("xid").asText()), value + " is not " + change);
        JsonNode row = after == null ? before : after;
        String first = row.fieldNames().next();
        check(key.schema().fields().size() == 1 && same(row.get(first), key, first), key + " is not that of " + change);
        compare(before, value.getStruct("before"));
        compare(after, value.getStruct("after"));
        if (op.equals("d")) check(key.equals(next()) && next() == null, "no tombstone follows " + value);
    }

    static Struct next() {
        String line = lines.next();
        return (Struct) CONVERTER.toConnectData("topic", line.isEmpty() ? null : line.getBytes(StandardCharsets.UTF_8)).value();
    }

    static void compare(JsonNode truth, Struct row) {
        check(truth == null ? row == null : row.schema().fields().size() == truth.size(), row + " is not " + truth);
        if (truth == null) return;
        row.validate();
        truth.fieldNames().forEachRemaining(name ->
            check(same(truth.get(name), row, name), name + " is " + row.get(name) + ", not " + truth.get(name)));
    }

    static boolean same(JsonNode truth, Struct row, String column) {
        Object value = row.get(column);
        if (truth.isNull() || value == null) return truth.isNull() && value == null;
        String kind = truth.fieldNames().next(), text = truth.get(kind).asText();
        if (kind.equals("any_of")) {
            for (JsonNode choice : truth.get(kind)) if (same(choice, row, column)) return true;
            return false;
        }
        String type = String.valueOf(row.schema().field(column).schema().name());
        return switch (kind) {
            case "number" -> text.equals(value) ? text.contains("Infinity") : decimal(value).compareTo(new BigDecimal(text)) == 0;
            case "raw" -> HexFormat.of().formatHex((byte[]) value).equals(text);
            case "float" -> Float.valueOf(value.toString()).equals((float) real(text));
            case "double" -> Double.valueOf(value.toString()).equals(real(text));
            case "timestamp" -> text.equals(value) || time(type, value).equals(LocalDateTime.parse(text));
            case "zoned" -> OffsetDateTime.parse((String) value).equals(OffsetDateTime.parse(text.split("\\[")[0]));
            case "interval" -> text.contains("Y")
                ? Period.parse((String) value).toTotalMonths() == Period.parse(text).toTotalMonths()
                : Duration.parse((String) value).equals(Duration.parse(text));
            default -> value.toString().equals(text);
        };
    }

    static double real(String text) {
        return Double.parseDouble(text.replace("inf", "Infinity"));
    }

    static BigDecimal decimal(Object value) {
        return value instanceof Struct parts
            ? new BigDecimal(new BigInteger(parts.getBytes("value")), parts.getInt32("scale"))
            : new BigDecimal(((Number) value).toString());
    }

    static LocalDateTime time(String type, Object value) {
        return switch (type) {
            case "io.debezium.time.Timestamp" -> EPOCH.plus((Long) value, ChronoUnit.MILLIS);
            case "io.debezium.time.MicroTimestamp" -> EPOCH.plus((Long) value, ChronoUnit.MICROS);
            case "io.debezium.time.NanoTimestamp" -> EPOCH.plus((Long) value, ChronoUnit.NANOS);
            default -> LocalDateTime.parse((String) value);
        };
    }

    static void check(boolean holds, String problem) {
        if (!holds) throw new AssertionError(problem);
    }
}
