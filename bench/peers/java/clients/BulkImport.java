import com.google.cloud.firestore.BulkWriterOptions;
import com.google.cloud.firestore.FirestoreOptions;
import com.google.cloud.firestore.v1.FirestoreSettings;
import com.google.gson.Gson;
import com.google.gson.reflect.TypeToken;
import io.grpc.ManagedChannelBuilder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Objects;

/** Imports a file through Firestore's BulkWriter, with its ramp-up off: BulkImport FILE. */
public final class BulkImport {
  public static void main(String[] args) throws Exception {
    var host = Objects.requireNonNull(System.getenv("FIRESTORE_EMULATOR_HOST"));
    var channel =
        FirestoreSettings.defaultGrpcTransportProviderBuilder()
            .setEndpoint(host)
            .setChannelConfigurator(ManagedChannelBuilder::usePlaintext);
    var options =
        FirestoreOptions.newBuilder()
            .setProjectId("p")
            .setHost(host)
            .setChannelProvider(channel.build())
            .setCredentials(new FirestoreOptions.EmulatorCredentials());
    var gson = new Gson();
    try (var database = options.build().getService();
        var lines = Files.newBufferedReader(Path.of(args[0]));
        var writer =
            database.bulkWriter(BulkWriterOptions.builder().setThrottlingEnabled(false).build())) {
      var count = 0;
      for (var line = lines.readLine(); line != null; line = lines.readLine()) {
        var fields = gson.fromJson(line, new TypeToken<Map<String, Object>>() {});
        writer.set(database.collection("orders").document((String) fields.remove("__name__")), fields);
        // The writer takes any number of writes, so this bounds its memory.
        if (++count % 5000 == 0) {
          writer.flush().get();
        }
      }
    }
  }
}
