import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.storage.internals.log.LogConfig;

/**
 * Prints a line for each topic setting that Kafka has, with tabs between its name, its type, its default, and those
 * of the arguments that Kafka takes for its value.
 */
public final class TopicSettings {
    public static void main(String[] values) {
        for (ConfigDef.ConfigKey key : new TreeMap<>(LogConfig.configKeys()).values()) {
            String byDefault = String.valueOf(ConfigDef.convertToString(key.defaultValue, key.type));
            List<String> fields = new ArrayList<>(List.of(key.name, key.type.name(), byDefault));
            for (String value : values) {
                if (accepts(key, value)) {
                    fields.add(value);
                }
            }
            System.out.println(String.join("\t", fields));
        }
    }

    private static boolean accepts(ConfigDef.ConfigKey key, String value) {
        try {
            Object parsed = ConfigDef.parseType(key.name, value, key.type);
            if (key.validator != null) {
                key.validator.ensureValid(key.name, parsed);
            }
            return true;
        } catch (ConfigException refusal) {
            return false;
        }
    }
}
