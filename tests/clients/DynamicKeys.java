import java.util.TreeSet;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.SslConfigs;
import org.apache.kafka.server.config.AbstractKafkaConfig;
import org.apache.kafka.server.config.DynamicBrokerConfig;

/**
 * Lists the broker keys that Kafka lets change at run time.
 *
 * <p>A line has the key, with a listener's prefix if it needs one, and then its default, or else a
 * value of its type. A key that names a class has no value.
 */
public final class DynamicKeys {
    public static void main(String[] unused) {
        for (String name : new TreeSet<>(DynamicBrokerConfig.ALL_DYNAMIC_CONFIGS)) {
            ConfigDef.ConfigKey key = AbstractKafkaConfig.CONFIG_DEF.configKeys().get(name);
            boolean isForListener = SslConfigs.RECONFIGURABLE_CONFIGS.contains(name);
            System.out.println((isForListener ? "listener.name.plaintext." : "") + name + value(key));
        }
    }

    private static String value(ConfigDef.ConfigKey key) {
        if (key != null && key.defaultValue != null) {
            return "=" + ConfigDef.convertToString(key.defaultValue, key.type);
        }
        return switch (key == null ? ConfigDef.Type.LONG : key.type) {
            case LONG -> "=100000000";
            case CLASS -> "";
            default -> "=";
        };
    }
}
