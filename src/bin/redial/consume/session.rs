//! Prints records until there is a reason to stop.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures_util::FutureExt;
use redial::consumer::{Batch, ConsumeError, Consumer, Event, Start, TopicPartition};
use redial::protocol::ResponseError::UnknownTopicOrPartition;
use tokio_util::sync::CancellationToken;

use super::Args;
use super::lines::Lines;
use crate::{Failure, output};

pub struct Session {
    consumer: Consumer,
    lines: Lines,
    commits: bool,
    exits_at_end: bool,
    records_left: u64,
    progress: Progress,
    has_failed: bool,
    last_warning: String,
}

/// How far the partitions that are held have got.
#[derive(Default)]
struct Progress {
    /// Topics that are to be read, but of which no partition is known yet.
    awaited: BTreeSet<String>,
    stages: BTreeMap<TopicPartition, Stage>,
    /// How many are at each stage. A search after every event would take quadratic time.
    counts: [usize; 3],
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Reading,
    Ended,
    Stopped,
}

impl Session {
    pub fn new(consumer: Consumer, lines: Lines, args: &Args, commits: bool) -> Self {
        let mut progress = Progress::default();
        if args.group.is_none() {
            progress.awaited.extend(args.topics.iter().cloned());
        }
        Self {
            consumer,
            lines,
            commits,
            exits_at_end: args.exit,
            records_left: args.count.unwrap_or(u64::MAX),
            progress,
            has_failed: false,
            last_warning: String::new(),
        }
    }

    pub async fn run(mut self, stop: CancellationToken) -> Result<(), Failure> {
        let printed = self.print_all(&stop).await;
        let flushed = self.lines.flush();
        let closed = self.consumer.close().await;
        match printed.and_then(|()| Ok(flushed?)) {
            Err(failure) if !matches!(failure, Failure::ClosedPipe) => Err(failure),
            _ if self.has_failed => Err(closed.map_or_else(Failure::from, |()| Failure::Reported)),
            _ => Ok(closed?),
        }
    }

    async fn print_all(&mut self, stop: &CancellationToken) -> Result<(), Failure> {
        let last_stage = if self.exits_at_end {
            Stage::Ended
        } else {
            Stage::Stopped
        };
        while self.records_left > 0 {
            match self.next(stop).await? {
                None => break,
                Some(Ok(Event::Records(batch))) => {
                    self.print(&batch)?;
                    continue;
                }
                Some(Ok(event)) => self.note(event)?,
                Some(Err(error)) => self.fail(error)?,
            }
            if self.progress.has_reached(last_stage) {
                break;
            }
        }
        Ok(())
    }

    async fn next(
        &mut self,
        stop: &CancellationToken,
    ) -> io::Result<Option<Result<Event, ConsumeError>>> {
        if stop.is_cancelled() {
            return Ok(None);
        }
        if let Some(event) = self.consumer.recv_event().now_or_never() {
            return Ok(Some(event));
        }
        self.lines.flush()?;
        Ok(tokio::select! {
            biased;
            () = stop.cancelled() => None,
            event = self.consumer.recv_event() => Some(event),
        })
    }

    /// The next receiving call lets the batch be committed, so what isn't written is put back.
    fn print(&mut self, batch: &Batch) -> io::Result<()> {
        let count = batch
            .len()
            .min(self.records_left.try_into().unwrap_or(usize::MAX));
        self.records_left -= count as u64;
        let outcome = self.write(batch, count);
        let written = if outcome.is_ok() { count } else { 0 };
        if let Some(unwritten) = batch.iter().nth(written) {
            // This fails only if the partition is lost, and then nothing is committed for it.
            let _ = self
                .consumer
                .seek(batch.topic_partition(), Start::Offset(unwritten.offset));
        }
        outcome
    }

    fn write(&mut self, batch: &Batch, count: usize) -> io::Result<()> {
        for record in batch.iter().take(count) {
            self.lines.push(batch.topic_partition(), &record)?;
        }
        if self.commits {
            self.lines.flush()?;
        }
        Ok(())
    }

    fn note(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Assigned(partitions) => self.progress.add(partitions),
            Event::Revoked(partitions) => self.progress.remove(&partitions),
            Event::Lost(partitions) => {
                output::warn("dropped out of the group; records since the last commit will repeat");
                self.progress.remove(&partitions);
            }
            Event::End { partition, .. } => self.progress.set(&partition, Stage::Ended),
            // Something that doesn't exist has no end to wait for.
            Event::Delayed(error)
                if self.exits_at_end && error.code() == Some(UnknownTopicOrPartition) =>
            {
                return Err(error.into());
            }
            Event::Delayed(error) => self.warn(format!("{error}; still trying")),
            Event::Reset(error) => self.warn(format!("{error}; going on from another offset")),
            _ => {}
        }
        Ok(())
    }

    /// An error that stops one partition leaves the others to be printed.
    fn fail(&mut self, error: ConsumeError) -> Result<(), Failure> {
        let Some(partition) = error.partition() else {
            return Err(error.into());
        };
        if self.progress.stages.get(partition) == Some(&Stage::Stopped) {
            return Ok(());
        }
        let _ = self.consumer.pause(partition);
        self.progress.set(partition, Stage::Stopped);
        self.has_failed = true;
        match &error {
            ConsumeError::Corrupt {
                next_offset: Some(next),
                ..
            } => {
                let index = partition.partition();
                output::error(format_args!(
                    "{error}; -p {index} -o {next} reads on past it"
                ));
            }
            _ => output::error(error),
        }
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        if warning != self.last_warning {
            output::warn(&warning);
            self.last_warning = warning;
        }
    }
}

impl Progress {
    fn add(&mut self, partitions: Vec<TopicPartition>) {
        self.remove(&partitions);
        for partition in partitions {
            self.awaited.remove(partition.topic());
            self.stages.insert(partition, Stage::Reading);
            self.counts[Stage::Reading as usize] += 1;
        }
    }

    fn remove(&mut self, partitions: &[TopicPartition]) {
        for stage in partitions.iter().filter_map(|it| self.stages.remove(it)) {
            self.counts[stage as usize] -= 1;
        }
    }

    fn set(&mut self, partition: &TopicPartition, stage: Stage) {
        if let Some(current) = self.stages.get_mut(partition) {
            self.counts[*current as usize] -= 1;
            self.counts[stage as usize] += 1;
            *current = stage;
        }
    }

    /// A member of a group that has been given nothing yet goes on waiting.
    fn has_reached(&self, last: Stage) -> bool {
        self.awaited.is_empty()
            && !self.stages.is_empty()
            && self.counts[..last as usize].iter().all(|count| *count == 0)
    }
}
