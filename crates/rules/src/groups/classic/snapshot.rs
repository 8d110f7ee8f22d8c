//! Kafka's `GroupMetadataValue`: a classic group at the end of a rebalance.

use bytes::Bytes;

use super::members::{Member, Protocol};
use crate::coordinator::UnreadableRecord;
use crate::coordinator::fields::Writer;
use crate::groups::key::open_value;
use crate::groups::name::Name;

const VERSION: i16 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub protocol_type: Name,
    pub generation: i32,
    pub protocol: Option<Name>,
    pub leader: Option<Name>,
    pub taken_at_ms: i64,
    /// The record keeps each member's metadata for the elected protocol only.
    pub members: Vec<(Name, Member)>,
}

impl Snapshot {
    pub fn read(bytes: &[u8]) -> Result<Self, UnreadableRecord> {
        let reader = &mut open_value(bytes, VERSION)?;
        let (protocol_type, generation) = (Name::read(reader)?, reader.i32()?);
        let (protocol, leader) = (Name::read_nullable(reader)?, Name::read_nullable(reader)?);
        let taken_at_ms = reader.i64()?;
        let name = protocol.clone().unwrap_or_default();
        let members = reader.array(|reader| {
            let id = Name::read(reader)?;
            let member = Member {
                instance: Name::read_nullable(reader)?,
                client_id: Name::read(reader)?,
                client_host: Name::read(reader)?,
                rebalance_timeout_ms: reader.i32()?,
                session_timeout_ms: reader.i32()?,
                protocols: vec![Protocol { name: name.clone(), metadata: reader.bytes()? }],
                assignment: reader.bytes()?,
            };
            Ok((id, member))
        })?;
        Ok(Self { protocol_type, generation, protocol, leader, taken_at_ms, members })
    }

    /// `None` unless it has the instance under another id.
    pub fn with_holder(&self, instance: &str, holder: &Name) -> Option<Self> {
        let position = self.members.iter().position(|(id, member)| {
            member.instance.as_deref() == Some(instance) && id != holder
        })?;
        let mut snapshot = self.clone();
        let former = std::mem::replace(&mut snapshot.members[position].0, holder.clone());
        if snapshot.leader == Some(former) {
            snapshot.leader = Some(holder.clone());
        }
        Some(snapshot)
    }

    pub fn write(&self) -> Bytes {
        let mut writer = Writer::plain(VERSION);
        writer.string(&self.protocol_type).i32(self.generation);
        writer.nullable_string(self.protocol.as_deref()).nullable_string(self.leader.as_deref());
        writer.i64(self.taken_at_ms).array(&self.members, |writer, (id, member)| {
            writer.string(id).nullable_string(member.instance.as_deref());
            writer.string(&member.client_id).string(&member.client_host);
            writer.i32(member.rebalance_timeout_ms).i32(member.session_timeout_ms);
            writer.bytes(member.metadata(self.protocol.as_ref()).map_or(&[], |bytes| bytes));
            writer.bytes(&member.assignment)
        });
        writer.finish()
    }
}
