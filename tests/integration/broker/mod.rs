//! A standalone broker as a whole: crashes, failing disks, fetch paths, limits and start-up.

mod counts;
mod crashes;
mod damage;
mod directories;
mod disk_faults;
mod fetch_paths;
mod full_disk;
mod hogs;
mod hosts;
mod limits;
mod log_levels;
mod losses;
mod maintenance;
mod stalls;
mod start_up;

use kafka_protocol::messages::ProduceResponse;

const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;

/// The error code and the base offset of a reply's only partition.
fn outcome(response: &ProduceResponse) -> (i16, i64) {
    let partition = &response.responses[0].partition_responses[0];
    (partition.error_code, partition.base_offset)
}
