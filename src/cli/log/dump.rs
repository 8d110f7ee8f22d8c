//! Prints batches and records as lines of `name=value` pairs.

use std::fmt;
use std::io::{self, Write};

use kring_wire::{Batch, RecordView};

use super::scan::{Report, scan};
use super::{LogError, Source, segments};

pub fn dump(source: &Source, with_records: bool, report: &mut Report) -> Result<(), LogError> {
    let limit = source.max_batch_bytes;
    for segment in segments::partitions(&source.path)?.iter().flatten() {
        let path = &segment.path;
        writeln!(report.output, "segment {path:?}")?;
        scan(path, limit, report, |report, position, batch| {
            print_batch(report.output, position, batch)?;
            if !with_records {
                return Ok(());
            }
            match batch.records(limit) {
                Ok(records) => records.iter().try_for_each(|record| match record {
                    Ok(record) => print_record(report.output, record),
                    Err(fault) => report.fault(path, position, fault),
                }),
                Err(fault) => report.fault(path, position, fault),
            }
        })?;
    }
    Ok(())
}

fn print_batch(output: &mut dyn Write, position: u64, batch: &Batch) -> io::Result<()> {
    let header = &batch.header;
    let (first, last) = (header.base_offset, header.last_offset());
    write!(output, "batch position={position} size={} offsets={first}..{last}", header.size)?;
    write!(output, " records={} leader_epoch={}", header.record_count, header.leader_epoch)?;
    match header.codec() {
        Ok(codec) => write!(output, " codec={codec}")?,
        Err(_) => write!(output, " codec=unknown")?,
    }
    let time = if header.is_log_append_time() { "log_append_time" } else { "create_time" };
    write!(output, " {time}={} crc={:#010x}", header.max_timestamp, header.crc)?;
    if header.producer_id.0 >= 0 {
        let (id, epoch) = (header.producer_id, header.producer_epoch);
        write!(output, " producer={id} producer_epoch={epoch}")?;
    }
    if header.base_sequence >= 0 {
        write!(output, " sequences={}..{}", header.base_sequence, header.last_sequence())?;
    }
    if let Some(horizon) = header.delete_horizon() {
        write!(output, " delete_horizon={horizon}")?;
    }
    for (set, name) in
        [(header.is_transactional(), "transactional"), (header.is_control(), "control")]
    {
        if set {
            write!(output, " {name}=true")?;
        }
    }
    if let Some(marker) = batch.marker() {
        let outcome = if marker.committed { "commit" } else { "abort" };
        write!(output, " marker={outcome} coordinator_epoch={}", marker.coordinator_epoch)?;
    }
    writeln!(output)
}

fn print_record(output: &mut dyn Write, record: RecordView) -> io::Result<()> {
    write!(output, "  record offset={} timestamp={}", record.offset, record.timestamp)?;
    write!(output, " key={} value={}", Quoted(record.key), Quoted(record.value))?;
    for (key, value) in record.headers {
        write!(output, " header={}:{}", Quoted(Some(key)), Quoted(value))?;
    }
    writeln!(output)
}

/// Shows any bytes as printable ASCII, so that none can forge a line or steer a terminal.
struct Quoted<'a>(Option<&'a [u8]>);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(bytes) => write!(formatter, "\"{}\"", bytes.escape_ascii()),
            None => formatter.write_str("null"),
        }
    }
}
