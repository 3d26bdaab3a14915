import java.util.Optional;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.replica.ClientMetadata;
import org.apache.kafka.common.replica.PartitionView;
import org.apache.kafka.common.replica.ReplicaSelector;
import org.apache.kafka.common.replica.ReplicaView;

/** Sends every consumer to a follower, whether or not it has a rack. */
public final class FollowerSelector implements ReplicaSelector {
    @Override
    public Optional<ReplicaView> select(TopicPartition name, ClientMetadata client, PartitionView view) {
        return view.replicas().stream().filter(replica -> !replica.equals(view.leader())).findFirst();
    }
}
