import java.io.File;
import java.io.FileOutputStream;
import java.security.KeyStore;

/**
 * Stores the key of a PKCS#12 file anew, as keytool cannot: with any password of its own. The arguments are that file,
 * its password, and for each new store its file, type, password and key's password.
 */
public final class Restore {
    public static void main(String[] arguments) throws Exception {
        var password = arguments[1].toCharArray();
        var source = KeyStore.getInstance(new File(arguments[0]), password);
        var alias = source.aliases().nextElement();
        var chain = source.getCertificateChain(alias);
        for (int index = 2; index < arguments.length; index += 4) {
            var store = KeyStore.getInstance(arguments[index + 1]);
            store.load(null, null);
            store.setKeyEntry("own", source.getKey(alias, password), arguments[index + 3].toCharArray(), chain);
            store.setCertificateEntry("authority", chain[chain.length - 1]);
            try (var file = new FileOutputStream(arguments[index])) {
                store.store(file, arguments[index + 2].toCharArray());
            }
        }
    }
}
