//! A rule's host that stands for a range of addresses (KIP-1276).

use std::net::IpAddr;

pub struct Network {
    address: IpAddr,
    prefix_bits: u32,
}

impl Network {
    /// From `ADDRESS/BITS`. An IPv4 range in IPv6's spelling would match nobody, so it is none.
    pub fn parse(host: &str) -> Option<Self> {
        let (address, bits) = host.split_once('/')?;
        let (address, prefix_bits): (IpAddr, u32) = (address.parse().ok()?, bits.parse().ok()?);
        let width = if address.is_ipv4() { 32 } else { 128 };
        (prefix_bits <= width && address == address.to_canonical())
            .then_some(Self { address, prefix_bits })
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        let shared_bits = match (self.address, address) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        shared_bits >= self.prefix_bits
    }
}
