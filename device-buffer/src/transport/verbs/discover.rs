//! Chooses the device, port and GID to use.

use std::cmp::Reverse;
use std::net::Ipv6Addr;
use std::sync::Arc;

use rdma_sys::{ibv_port_attr, ibv_port_state};

use super::device::{Device, DeviceList};
use super::error::VerbsError;

/// `IBV_LINK_LAYER_ETHERNET`, which rdma-sys leaves out.
const LINK_LAYER_ETHERNET: u8 = 2;

/// An active port, and its address.
pub(super) struct Port {
    pub(super) device: Arc<Device>,
    pub(super) number: u8,
    pub(super) attributes: ibv_port_attr,
    pub(super) gid_index: u8,
    pub(super) gid: [u8; 16],
    reach: Reach,
}

/// How likely an address is to reach the other hosts of a cluster, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    RoceV1,
    RoceV2LinkLocal,
    RoceV2Ipv6,
    RoceV2Ipv4,
    /// Beside InfiniBand, an Ethernet port is usually for management.
    InfiniBand,
}

impl Reach {
    fn of_roce(gid: [u8; 16], is_v2: bool) -> Self {
        let address = Ipv6Addr::from(gid);
        match address.to_ipv4_mapped() {
            _ if !is_v2 => Self::RoceV1,
            Some(ipv4) if ipv4.is_link_local() => Self::RoceV2LinkLocal,
            Some(_) => Self::RoceV2Ipv4,
            None if address.is_unicast_link_local() => Self::RoceV2LinkLocal,
            None => Self::RoceV2Ipv6,
        }
    }
}

impl Port {
    pub(super) fn is_roce(&self) -> bool {
        self.reach != Reach::InfiniBand
    }

    fn open(device: &Arc<Device>, number: u8, gid_index: Option<u8>) -> Result<Self, String> {
        let (name, port_count) = (&device.name, device.limits.phys_port_cnt);
        if !(1..=port_count).contains(&number) {
            return Err(format!(
                "RDMA device {name} has no port {number}; choose one from 1 to {port_count}"
            ));
        }
        let port = format!("port {number} of RDMA device {name}");
        let attributes = device
            .query_port(number)
            .map_err(|cause| format!("cannot query {port}: {cause}; see whether `ibv_devinfo` can"))?;
        let is_roce = attributes.link_layer == LINK_LAYER_ETHERNET;
        if attributes.state != ibv_port_state::IBV_PORT_ACTIVE {
            return Err(format!(
                "{port} {}, or use another port or transport",
                inactive(&attributes, is_roce)
            ));
        }

        let table: Vec<(u8, [u8; 16], Reach)> = (0..=u8::MAX)
            .take(attributes.gid_tbl_len as usize)
            .filter_map(|index| {
                let gid = device.gid(number, index)?;
                let reach = if is_roce {
                    Reach::of_roce(gid, device.is_roce_v2(number, index))
                } else {
                    Reach::InfiniBand
                };
                Some((index, gid, reach))
            })
            .collect();
        let Some(best) = table.iter().min_by_key(|(_, _, reach)| Reverse(*reach)) else {
            return Err(format!("{port} has no GID; give its network interface an IP address"));
        };
        let &(gid_index, gid, reach) = match gid_index {
            None => best,
            Some(wanted) => table.iter().find(|(index, ..)| *index == wanted).ok_or_else(|| {
                let choices: Vec<_> = table
                    .iter()
                    .map(|(index, gid, _)| format!("{index} ({})", Ipv6Addr::from(*gid)))
                    .collect();
                format!("{port} has no GID at index {wanted}; choose one of: {}", choices.join(", "))
            })?,
        };
        Ok(Self { device: Arc::clone(device), number, attributes, gid_index, gid, reach })
    }
}

fn inactive(attributes: &ibv_port_attr, is_roce: bool) -> &'static str {
    match attributes.state {
        _ if is_roce => "is down; check its cable and bring its network interface up (`rdma link` names it)",
        ibv_port_state::IBV_PORT_DOWN => "is down; check its cable and its switch port (see `ibstat`)",
        _ => "has a link but is not active; start the fabric's subnet manager (opensm)",
    }
}

/// Finds the best ports that fit what is named, and deals them out by `place_on_host`.
pub(super) fn find_port(
    device_name: Option<&str>,
    port_number: Option<u8>,
    gid_index: Option<u8>,
    place_on_host: usize,
) -> Result<Port, VerbsError> {
    let list = DeviceList::get()?;
    if let Some(wanted) = device_name
        && list.iter().all(|listed| listed.name() != wanted)
    {
        let names: Vec<_> = list.iter().map(|listed| listed.name()).collect();
        return Err(VerbsError(format!(
            "no RDMA device is named `{wanted}`; choose one of: {}",
            names.join(", ")
        )));
    }

    let (mut ports, mut refusals) = (Vec::new(), Vec::new());
    for listed in list.iter().filter(|listed| device_name.is_none_or(|wanted| listed.name() == wanted)) {
        let device = match listed.open() {
            Ok(device) => Arc::new(device),
            Err(VerbsError(refusal)) => {
                refusals.push(refusal);
                continue;
            }
        };
        for number in port_number.map_or(1..=device.limits.phys_port_cnt, |number| number..=number) {
            match Port::open(&device, number, gid_index) {
                Ok(port) => ports.push(port),
                Err(refusal) => refusals.push(refusal),
            }
        }
    }

    let Some(best) = ports.iter().map(|port| port.reach).max() else {
        return Err(VerbsError(match refusals.as_slice() {
            [only] => only.clone(),
            _ => format!("no RDMA port is usable:\n  {}", refusals.join("\n  ")),
        }));
    };
    ports.retain(|port| port.reach == best);
    // Every process must see the same order, which the library does not promise.
    ports.sort_by(|a, b| (a.number, &a.device.name).cmp(&(b.number, &b.device.name)));
    Ok(ports.swap_remove(place_on_host % ports.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routable_roce_v2_addresses_are_preferred() {
        let reach =
            |address: &str, is_v2| Reach::of_roce(address.parse::<Ipv6Addr>().unwrap().octets(), is_v2);
        assert!(reach("::ffff:192.0.2.1", true) > reach("2001:db8::1", true));
        assert!(reach("2001:db8::1", true) > reach("fe80::1", true));
        assert_eq!(reach("::ffff:169.254.0.1", true), reach("fe80::1", true));
        assert!(reach("fe80::1", true) > reach("::ffff:192.0.2.1", false));
    }
}
