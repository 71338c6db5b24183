use crate::{Certificates, Redis, eventually, free_port};

/// Long enough that no node on a busy machine is taken for dead.
const NODE_TIMEOUT_MS: u32 = 15_000;

/// Redis Cluster: three primaries, then their replicas if it has any.
pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::of(3, NODE_TIMEOUT_MS)
    }

    /// Also returns a port that speaks TLS. The nodes announce themselves as 127.0.0.1.
    pub fn with_tls(certificates: &Certificates) -> (Self, u16) {
        let settings = settings(NODE_TIMEOUT_MS) + "\ntls-cluster yes";
        let (nodes, ports): (Vec<_>, Vec<_>) =
            (0..3).map(|_| Redis::with_tls_and(certificates, &settings)).unzip();
        (Self::form(nodes, &ports), ports[0])
    }

    /// A replica soon takes over from a dead primary.
    pub fn with_replicas() -> Self {
        Self::replicated(1500)
    }

    /// A replica takes over when it is told to.
    pub fn with_patient_replicas() -> Self {
        Self::replicated(NODE_TIMEOUT_MS)
    }

    fn replicated(node_timeout_ms: u32) -> Self {
        let cluster = Self::of(6, node_timeout_ms);
        for (primary, replica) in cluster.nodes.iter().zip(&cluster.nodes[3..]) {
            replica.run(&format!("CLUSTER REPLICATE {}", Self::id(primary)));
        }
        for node in &cluster.nodes {
            let replicas = || node.query::<String>("CLUSTER NODES").matches("slave").count();
            eventually("all know the replicas", || replicas() == 3);
        }
        for replica in &cluster.nodes[3..] {
            eventually("the replica is in step", || replica.info("master_link_status") == "up");
        }
        cluster
    }

    fn of(size: usize, node_timeout_ms: u32) -> Self {
        let settings = settings(node_timeout_ms);
        let nodes: Vec<_> = (0..size).map(|_| Redis::on(free_port(), &settings)).collect();
        let ports: Vec<_> = nodes.iter().map(|node| node.port).collect();
        Self::form(nodes, &ports)
    }

    /// `ports` are those by which the nodes know each other.
    fn form(nodes: Vec<Redis>, ports: &[u16]) -> Self {
        for (at, node) in nodes.iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", at + 1));
        }
        for (at, node) in nodes.iter().enumerate() {
            let slots = (0..16384).filter(|&slot| Self::first_owner(slot) == at);
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            if !slots.is_empty() {
                node.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            }
            ports[..at].iter().for_each(|port| node.run(&format!("CLUSTER MEET 127.0.0.1 {port}")));
        }
        for node in &nodes {
            eventually("the cluster forms", || {
                let (info, peers): (String, String) =
                    (node.query("CLUSTER INFO"), node.query("CLUSTER NODES"));
                info.contains("cluster_state:ok")
                    && info.contains("cluster_slots_ok:16384")
                    && peers.matches("master").count() == nodes.len()
            });
        }
        Self { nodes }
    }

    /// Puts a proxy from `start` in front of each node, and has the node announce the proxy's port.
    pub fn behind<T>(&self, start: impl Fn(&Redis) -> (u16, T)) -> Vec<T> {
        let (ports, fronts): (Vec<_>, _) = self.nodes.iter().map(start).unzip();
        for (node, port) in self.nodes.iter().zip(&ports) {
            node.run(&format!("CONFIG SET cluster-announce-bus-port {}", node.port + 10_000));
            node.run(&format!("CONFIG SET cluster-announce-port {port}"));
        }
        for node in &self.nodes {
            eventually("all know the new ports", || {
                let peers: String = node.query("CLUSTER NODES");
                ports.iter().all(|port| peers.contains(&format!(":{port}@")))
            });
        }
        fronts
    }

    /// The index of the primary that holds `slot` at the start.
    pub fn first_owner(slot: u16) -> usize {
        usize::from(slot) * 3 / 16384
    }

    pub fn id(node: &Redis) -> String {
        node.query("CLUSTER MYID")
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(&self.nodes[..3]))
    }
}

fn settings(node_timeout_ms: u32) -> String {
    format!(
        "cluster-enabled yes\ncluster-node-timeout {node_timeout_ms}\n\
         cluster-require-full-coverage no\ncluster-replica-validity-factor 0"
    )
}

/// A primary, its replica, and three sentinels that call it `main`.
pub struct Sentinels {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    pub fn start() -> Self {
        let primary = Redis::start();
        let replica = Redis::on(free_port(), &format!("replicaof 127.0.0.1 {}", primary.port));
        eventually("the replica is in step", || replica.info("master_link_status") == "up");
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 1500\n\
             sentinel failover-timeout main 3000",
            primary.port
        );
        let sentinels: Vec<_> = (0..3).map(|_| Redis::on(free_port(), &settings)).collect();
        for sentinel in &sentinels {
            eventually("the sentinels meet", || {
                sentinel.info("master0").ends_with("slaves=1,sentinels=3")
            });
        }
        Self { primary, replica, sentinels }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", hosts(&self.sentinels))
    }

    /// Promotes the replica, and leaves the old primary running.
    pub fn fail_over(&self) {
        let leader = &self.sentinels[0];
        eventually("the replica is promoted", || {
            let is_promoted = self.names_replica(leader);
            if !is_promoted {
                // Sentinel refuses this while a failover is under way, which may time out on a busy
                // machine.
                _ = leader.try_query::<()>(&["SENTINEL", "FAILOVER", "main"]);
            }
            is_promoted
        });
        self.await_promotion();
    }

    /// Waits until every sentinel names the replica. Until then it is not safe to query, since a
    /// promotion closes its clients' connections.
    pub fn await_promotion(&self) {
        for sentinel in &self.sentinels {
            eventually("all know the new primary", || self.names_replica(sentinel));
        }
    }

    fn names_replica(&self, sentinel: &Redis) -> bool {
        let (_, port): (String, u16) = sentinel.query("SENTINEL GET-MASTER-ADDR-BY-NAME main");
        port == self.replica.port
    }
}

fn hosts(servers: &[Redis]) -> String {
    servers.iter().map(|server| format!("127.0.0.1:{}", server.port)).collect::<Vec<_>>().join(",")
}
