//! Checks every batch and record, and their order within each partition.

use kring_wire::ids::Offset;
use kring_wire::{Batch, BatchError, BatchHeader};

use super::scan::{Report, scan};
use super::segments::{self, Segment};
use super::{LogError, Source};

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the segment is named for offset {name}, but the one before it reaches offset {last}")]
    Overlap { name: Offset, last: Offset },
    #[error("the batch starts at offset {first}, below the {name} in its segment's name")]
    BelowSegment { first: Offset, name: Offset },
    #[error("the batch starts at offset {first}, but the one before it ends at offset {last}")]
    OffsetOrder { first: Offset, last: Offset },
    #[error("the leader epoch falls from {from} to {to}")]
    EpochOrder { from: i32, to: i32 },
    #[error("a record's offset {0} is out of order or outside its batch")]
    RecordOffset(Offset),
    #[error("a record's timestamp {0} is above the maximum in its batch's header")]
    RecordTimestamp(i64),
}

#[derive(Default)]
struct Totals {
    segments: usize,
    batches: u64,
    records: u64,
}

pub fn verify(source: &Source, report: &mut Report) -> Result<(), LogError> {
    let partitions = segments::partitions(&source.path)?;
    let mut totals = Totals::default();
    for partition in &partitions {
        verify_partition(partition, source.max_batch_bytes, &mut totals, report)?;
    }
    let Totals { segments, batches, records } = totals;
    let (partitions, faults) = (partitions.len(), report.faults);
    Ok(writeln!(
        report.output,
        "partitions={partitions} segments={segments} batches={batches} records={records} \
         faults={faults}"
    )?)
}

fn verify_partition(
    segments: &[Segment],
    limit: usize,
    totals: &mut Totals,
    report: &mut Report,
) -> Result<(), LogError> {
    let mut previous: Option<BatchHeader> = None;
    for &Segment { base_offset: name, ref path } in segments {
        totals.segments += 1;
        if let Some(last) = previous.map(|header| header.last_offset()).filter(|&last| last >= name)
        {
            report.fault(path, 0, Fault::Overlap { name, last })?;
        }
        scan(path, limit, report, |report, position, batch| {
            totals.batches += 1;
            let order = check_order(&batch.header, previous.replace(batch.header), name);
            let records = check_records(batch, limit).map(|count| totals.records += count);
            let mut faults = [order, records].into_iter().filter_map(Result::err);
            faults.try_for_each(|fault| report.fault(path, position, fault))
        })?;
    }
    Ok(())
}

/// Compaction leaves gaps, so offsets need only rise.
fn check_order(
    header: &BatchHeader,
    previous: Option<BatchHeader>,
    name: Offset,
) -> Result<(), Fault> {
    let first = header.base_offset;
    match previous {
        _ if first < name => Err(Fault::BelowSegment { first, name }),
        Some(previous) if first <= previous.last_offset() => {
            Err(Fault::OffsetOrder { first, last: previous.last_offset() })
        }
        Some(previous) if header.leader_epoch < previous.leader_epoch => {
            Err(Fault::EpochOrder { from: previous.leader_epoch.0, to: header.leader_epoch.0 })
        }
        _ => Ok(()),
    }
}

/// Returns the number of records.
fn check_records(batch: &Batch, limit: usize) -> Result<u64, Fault> {
    let header = &batch.header;
    let mut lowest = header.base_offset;
    for record in batch.records(limit)?.iter() {
        let record = record?;
        if !(lowest..=header.last_offset()).contains(&record.offset) {
            return Err(Fault::RecordOffset(record.offset));
        }
        if record.timestamp > header.max_timestamp {
            return Err(Fault::RecordTimestamp(record.timestamp));
        }
        lowest = record.offset.next();
    }
    Ok(header.record_count as u64)
}
