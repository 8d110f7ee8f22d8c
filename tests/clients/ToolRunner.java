import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.utils.internals.Exit;
import org.slf4j.LoggerFactory;

/**
 * Runs Kafka's tools one after another in one JVM, which saves a second or two for each.
 *
 * <p>Each line of input is a main class, a file for its input, a file for its output, and its
 * arguments. Each line of output is an exit status.
 */
public final class ToolRunner {
    public static void main(String[] unused) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        PrintStream statuses = System.out;
        // The log keeps the standard error that it finds at its start.
        LoggerFactory.getLogger(ToolRunner.class).debug("started");
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split(" ");
            try (var input = new FileInputStream(words[1]);
                    var output = new PrintStream(words[2], UTF_8)) {
                System.setIn(input);
                System.setOut(output);
                System.setErr(output);
                int status = run(words[0], Arrays.copyOfRange(words, 3, words.length));
                output.flush();
                statuses.println(status);
            }
        }
    }

    private static int run(String tool, String[] arguments) throws Exception {
        var status = new CompletableFuture<Integer>();
        List<Runnable> hooks = new CopyOnWriteArrayList<>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        // It must not return, and a tool would catch and print whatever it threw.
        Exit.setExitProcedure((code, message) -> {
            status.complete(code);
            while (true) {
                LockSupport.park();
            }
        });
        var main = Class.forName(tool).getMethod("main", String[].class);
        var thread = new Thread(() -> {
            try {
                main.invoke(null, (Object) arguments);
                status.complete(0);
            } catch (InvocationTargetException thrown) {
                thrown.getCause().printStackTrace();
                status.complete(1);
            } catch (IllegalAccessException error) {
                status.completeExceptionally(error);
            }
        });
        thread.setDaemon(true);
        thread.start();
        int code = status.get();
        hooks.forEach(Runnable::run);
        return code;
    }
}
