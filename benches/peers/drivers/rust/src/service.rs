//! The load of the `service` benchmark, and its clock. README.md gives the arguments.

use std::time::Instant;

use cpu_time::ProcessTime;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const VALUE: &[u8] = &[b'x'; 100];
const QUEUED_PER_WORKER: usize = 256;

pub struct Args {
    pub produces: bool,
    pub servers: String,
    pub topic: &'static str,
    pub records: usize,
    pub tasks: usize,
    /// A producer's linger in milliseconds, or a consumer's group.
    pub setting: String,
}

pub fn args() -> Result<Args> {
    let [_, role, servers, topic, records, tasks, setting] = &Vec::from_iter(std::env::args())[..]
    else {
        return Err("benches/peers/run starts this".into());
    };
    Ok(Args {
        produces: role == "produce",
        servers: servers.clone(),
        topic: topic.clone().leak(),
        records: records.parse()?,
        tasks: tasks.parse()?,
        setting: setting.clone(),
    })
}

pub struct Clock(Instant, ProcessTime);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now(), ProcessTime::now())
    }

    pub fn report(self) {
        println!("wall_s {}", self.0.elapsed().as_secs_f64());
        println!("cpu_s {}", self.1.elapsed().as_secs_f64());
    }
}

/// Has each task await one `send` after another. The first, which connects, is not timed.
pub async fn time_sends<Sent: Future<Output = Result> + Send>(
    args: &Args,
    send: impl Fn() -> Sent + Clone + Send + 'static,
) -> Result {
    send().await?;
    let (clock, each) = (Clock::start(), args.records / args.tasks);
    let mut tasks = JoinSet::new();
    for _ in 0..args.tasks {
        let send = send.clone();
        tasks.spawn(async move {
            let mut waits = Vec::with_capacity(each);
            for _ in 0..each {
                let start = Instant::now();
                send().await?;
                waits.push(start.elapsed().as_micros() as u32);
            }
            Ok(waits)
        });
    }
    let waits: Result<Vec<_>> = tasks.join_all().await.into_iter().collect();
    clock.report();
    let mut waits = waits?.concat();
    waits.sort_unstable();
    for rank in [50, 99] {
        println!("p{rank}_us {}", waits[waits.len() * rank / 100]);
    }
    Ok(())
}

/// A task for each partition, which keeps its acknowledgements in order.
pub struct Workers<R> {
    queues: Vec<mpsc::Sender<R>>,
    tasks: JoinSet<()>,
}

impl<R: Send + 'static> Workers<R> {
    pub fn spawn(count: usize, acknowledge: impl Fn(R) + Clone + Send + 'static) -> Self {
        let (mut queues, mut tasks) = (Vec::new(), JoinSet::new());
        for _ in 0..count {
            let (queue, mut records) = mpsc::channel(QUEUED_PER_WORKER);
            let acknowledge = acknowledge.clone();
            queues.push(queue);
            tasks.spawn(async move {
                while let Some(record) = records.recv().await {
                    acknowledge(record);
                }
            });
        }
        Self { queues, tasks }
    }

    pub async fn hand(&self, partition: i32, record: R) -> Result {
        let sent = self.queues[partition as usize].send(record).await;
        Ok(sent.map_err(|_| "a worker failed")?)
    }

    pub async fn finish(self) {
        drop(self.queues);
        self.tasks.join_all().await;
    }
}
