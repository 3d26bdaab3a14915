import java.util.List;
import java.util.Map;
import javax.security.auth.callback.Callback;
import javax.security.sasl.Sasl;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import software.amazon.msk.auth.iam.IAMClientCallbackHandler;
import software.amazon.msk.auth.iam.IAMLoginModule;
import software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler;

/** Prints a payload for the broker HOST and a token, five times a second for three minutes. */
public final class Signer {
    public static void main(String[] args) throws Exception {
        Class.forName(IAMLoginModule.class.getName());
        var credentials = new IAMClientCallbackHandler();
        credentials.configure(Map.of(), "AWS_MSK_IAM", List.of());
        var tokens = new IAMOAuthBearerLoginCallbackHandler();
        tokens.configure(Map.of(), "OAUTHBEARER", List.of());
        String[] mechanisms = {"AWS_MSK_IAM"};
        for (int round = 0; round < 900; round++) {
            var client = Sasl.createSaslClient(mechanisms, null, "kafka", args[0], Map.of(), credentials);
            System.out.println(new String(client.evaluateChallenge(new byte[0])));
            var token = new OAuthBearerTokenCallback();
            tokens.handle(new Callback[] {token});
            System.out.println(token.token().value());
            Thread.sleep(200);
        }
    }
}
