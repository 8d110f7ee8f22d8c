//! The checkpoints that `kafka-storage.sh format` writes.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::VotersRecord;
use kafka_protocol::messages::voters_record::Voter;

use super::{Batch, decode, varint};

/// A control record's key is a version and a type.
const VOTERS_KEY: [u8; 4] = [0, 0, 0, 6];
/// A metadata record begins with the version of its frame, its type and its own version.
const SCRAM_CREDENTIAL: [u8; 3] = [1, 11, 0];
const FEATURE_LEVEL: [u8; 3] = [1, 12, 0];
const INFLATE_LIMIT: usize = 1 << 20;

/// The features that decide which protocols clients use, with the levels that kring serves.
pub const GROUP_VERSION: (&str, i16) = ("group.version", 1);
pub const TRANSACTION_VERSION: (&str, i16) = ("transaction.version", 2);

#[derive(Debug, Default)]
pub struct Bootstrap {
    pub voters: Vec<Voter>,
    pub users: Vec<BootstrapUser>,
    /// A level of 0 is left out.
    pub features: Vec<(String, i16)>,
}

#[derive(Debug)]
pub struct BootstrapUser {
    pub name: String,
    pub mechanism: i8,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
    pub iterations: u32,
}

impl Bootstrap {
    /// Adds what one checkpoint has. Nothing if it is malformed.
    pub fn read(&mut self, mut checkpoint: Bytes) -> Option<()> {
        while !checkpoint.is_empty() {
            let batch = Batch::split_from(&mut checkpoint).ok()??;
            for record in batch.records(INFLATE_LIMIT).ok()?.iter() {
                let record = record.ok()?;
                match (batch.header.is_control(), record.value?) {
                    (true, value) if record.key? == VOTERS_KEY => {
                        let mut value = Bytes::copy_from_slice(value);
                        self.voters = decode::<VotersRecord>(&mut value, 0).ok()?.voters;
                    }
                    (false, value) if value.starts_with(&SCRAM_CREDENTIAL) => {
                        self.users.push(read_user(&value[SCRAM_CREDENTIAL.len()..])?);
                    }
                    (false, value) if value.starts_with(&FEATURE_LEVEL) => {
                        let mut fields = &value[FEATURE_LEVEL.len()..];
                        let name = String::from_utf8(take_compact(&mut fields)?).ok()?;
                        self.features.push((name, fields.try_get_i16().ok()?));
                    }
                    _ => {}
                }
            }
        }
        Some(())
    }
}

fn read_user(mut fields: &[u8]) -> Option<BootstrapUser> {
    Some(BootstrapUser {
        name: String::from_utf8(take_compact(&mut fields)?).ok()?,
        mechanism: fields.try_get_i8().ok()?,
        salt: take_compact(&mut fields)?,
        stored_key: take_compact(&mut fields)?,
        server_key: take_compact(&mut fields)?,
        iterations: fields.try_get_u32().ok()?,
    })
}

fn take_compact(fields: &mut &[u8]) -> Option<Vec<u8>> {
    let length = varint::take_unsigned_int(fields)?.checked_sub(1)?;
    fields.split_off(..length as usize).map(<[u8]>::to_vec)
}
