//! Prints records until there is a reason to stop.

use std::collections::BTreeSet;
use std::io;

use futures_util::FutureExt;
use redial::Client;
use redial::consumer::{Batch, ConsumeError, Consumer, Event, TopicPartition};
use redial::protocol::ResponseError::UnknownTopicOrPartition;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Args;
use super::lines::Lines;
use super::progress::{Progress, Stage};
use super::range::{DETAIL_WAIT, valid_range};
use crate::{Failure, output};

pub struct Session {
    client: Client,
    consumer: Consumer,
    lines: Lines,
    is_member: bool,
    commits: bool,
    /// The partitions held from which a record has been written out. Only these are committed.
    printed: BTreeSet<TopicPartition>,
    exits_at_end: bool,
    records_left: u64,
    /// A partition stops at its first record that is stamped so, or later.
    stop_time: Option<i64>,
    progress: Progress,
    /// When the end last came nearer, and what has been in the way since.
    advanced_at: Instant,
    obstacle: Option<(ConsumeError, Instant)>,
    has_failed: bool,
    last_warning: String,
}

impl Session {
    pub fn new(client: Client, consumer: Consumer, lines: Lines, args: &Args) -> Self {
        let mut progress = Progress::default();
        if args.group.is_none() {
            progress.awaited.extend(args.topics.iter().cloned());
        }
        let config = &client.config().consumer;
        Self {
            is_member: args.group.is_some(),
            commits: config.group_id.is_some() && config.enable_auto_commit,
            client,
            consumer,
            lines,
            printed: BTreeSet::new(),
            exits_at_end: args.exit,
            records_left: args.count.unwrap_or(u64::MAX),
            stop_time: args.stop_time(),
            progress,
            advanced_at: Instant::now(),
            obstacle: None,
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
                Some(Ok(Event::Records(batch))) => self.print(&batch)?,
                Some(Ok(event)) => self.note(event).await?,
                Some(Err(error)) => self.fail(error).await?,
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
    ) -> Result<Option<Result<Event, ConsumeError>>, Failure> {
        let limit = self.client.config().consumer.default_api_timeout;
        while !stop.is_cancelled() {
            // Before the next event, since other partitions may never run out of those.
            if self.exits_at_end && self.advanced_at.elapsed() >= limit {
                self.give_up()?;
            }
            if let Some(event) = self.consumer.recv_event().now_or_never() {
                return Ok(Some(event));
            }
            let writing = Instant::now();
            self.lines.flush()?;
            // A slow reader of stdout is no fault of the cluster's.
            self.advanced_at += writing.elapsed();
            let left = limit.saturating_sub(self.advanced_at.elapsed());
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                event = self.consumer.recv_event() => return Ok(Some(event)),
                () = sleep(left), if self.exits_at_end => {}
            }
        }
        Ok(None)
    }

    /// Fails, unless this is a member of a group that only waits to be given a partition.
    fn give_up(&mut self) -> Result<(), Failure> {
        let limit = self.client.config().consumer.default_api_timeout;
        let unfinished = self.progress.unfinished();
        // What still keeps a member out of its group is told again and again.
        let stands = |(_, told): &(_, Instant)| unfinished.is_some() || told.elapsed() < limit / 2;
        let obstacle = self.obstacle.clone().filter(stands).map(|(error, _)| error);
        let cause = obstacle.or_else(|| self.client.last_error().map(ConsumeError::from));
        let what = match (unfinished, &cause) {
            (Some(partitions), _) => partitions,
            (None, Some(_)) => "the group".to_owned(),
            (None, None) => {
                self.advance();
                return Ok(());
            }
        };
        let limit = limit.as_millis();
        let cause = cause.map(|error| format!(": {error}")).unwrap_or_default();
        Err(Failure::failed(format_args!(
            "nothing came from {what} in {limit} ms (default.api.timeout.ms){cause}"
        )))
    }

    fn advance(&mut self) {
        (self.advanced_at, self.obstacle) = (Instant::now(), None);
    }

    fn print(&mut self, batch: &Batch) -> io::Result<()> {
        let (partition, writing) = (batch.topic_partition(), Instant::now());
        let (mut next_offset, mut is_past_stop) = (None, false);
        for record in batch.iter() {
            is_past_stop = self.stop_time.is_some_and(|it| record.timestamp >= it);
            if is_past_stop || self.records_left == 0 {
                break;
            }
            self.lines.push(partition, &record)?;
            self.records_left -= 1;
            next_offset = Some(record.offset + 1);
        }
        if self.commits
            && let Some(next_offset) = next_offset
        {
            self.lines.flush()?;
            self.printed.insert(partition.clone());
            self.store(partition, next_offset);
        }
        self.advanced_at += writing.elapsed();
        self.note_news_of(partition);
        if is_past_stop {
            self.stop(partition);
        }
        Ok(())
    }

    fn stop(&mut self, partition: &TopicPartition) {
        // This fails only if the partition is gone already.
        let _ = self.consumer.pause(partition);
        self.progress.set(partition, Stage::Stopped);
    }

    fn is_stopped(&self, partition: &TopicPartition) -> bool {
        self.progress.stage(partition) == Some(Stage::Stopped)
    }

    fn note_news_of(&mut self, partition: &TopicPartition) {
        if self.exits_at_end && self.progress.stage(partition) == Some(Stage::Reading) {
            self.advance();
        }
    }

    fn store(&self, partition: &TopicPartition, offset: i64) {
        if self.printed.contains(partition) {
            // This fails only if the partition is lost or replaced, and then nothing is owed.
            let _ = self.consumer.store_offset(partition, offset);
        }
    }

    fn release(&mut self, partitions: &[TopicPartition]) {
        self.progress.remove(partitions);
        for partition in partitions {
            self.printed.remove(partition);
        }
    }

    async fn note(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Assigned(partitions) => {
                self.progress.add(partitions);
                self.advance();
            }
            Event::Revoked(partitions) => self.release(&partitions),
            Event::Lost(partitions) => {
                if self.is_member {
                    output::warn(
                        "dropped out of the group; records since the last commit will repeat",
                    );
                }
                self.release(&partitions);
            }
            Event::End {
                partition, offset, ..
            } if !self.is_stopped(&partition) => {
                // A transaction's marker may follow the last record.
                self.store(&partition, offset);
                self.note_news_of(&partition);
                self.progress.set(&partition, Stage::Ended);
            }
            // Something that doesn't exist has no end to wait for.
            Event::Delayed(error) if self.exits_at_end && self.is_missing(&error) => {
                return Err(error.into());
            }
            Event::Delayed(error) => {
                self.warn(format!("{error}; still trying"));
                // A member's wait for a partition is not held against the group.
                if self.obstacle.is_none() && self.progress.unfinished().is_none() {
                    self.advance();
                }
                self.obstacle = Some((error, Instant::now()));
            }
            Event::Reset(error) => self.explain_reset(&error).await,
            _ => {}
        }
        Ok(())
    }

    /// One broker's word is not enough: it may not have heard of a partition yet.
    fn is_missing(&self, error: &ConsumeError) -> bool {
        let metadata = self.client.cached_metadata();
        let is_listed =
            |it: &TopicPartition| metadata.partition(it.topic(), it.partition()).is_some();
        error.code() == Some(UnknownTopicOrPartition) && !error.partition().is_some_and(is_listed)
    }

    async fn explain_reset(&mut self, error: &ConsumeError) {
        let Some(partition) = error.partition() else {
            return;
        };
        self.printed.remove(partition);
        let error = self.explain(error).await;
        let offset = match timeout(DETAIL_WAIT, self.consumer.position(partition)).await {
            Ok(Ok(offset)) => offset.to_string(),
            _ => "another offset".to_owned(),
        };
        self.warn(format!("{error}; going on from {offset}"));
        self.advance();
    }

    async fn explain(&self, error: &ConsumeError) -> String {
        let advice = match error {
            ConsumeError::OutOfRange { partition, .. } => {
                valid_range(&self.client, partition).await
            }
            ConsumeError::Corrupt {
                partition,
                next_offset: Some(next),
                ..
            } => Some(format!(
                "; -p {} -o {next} reads on past it",
                partition.partition()
            )),
            _ => None,
        };
        format!("{error}{}", advice.unwrap_or_default())
    }

    /// An error that stops one partition leaves the others to be printed.
    async fn fail(&mut self, error: ConsumeError) -> Result<(), Failure> {
        let Some(partition) = error.partition() else {
            return Err(error.into());
        };
        if self.is_stopped(partition) {
            return Ok(());
        }
        self.stop(partition);
        self.has_failed = true;
        output::error(self.explain(&error).await);
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        if warning != self.last_warning {
            output::warn(&warning);
            self.last_warning = warning;
        }
    }
}
