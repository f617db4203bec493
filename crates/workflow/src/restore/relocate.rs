//! Carrying what was written for one node over to another.

use std::net::IpAddr;

use node::{Failure, Result, manifest::Manifest};
use render::Node;
use serde_json::Value;

use crate::address::readdress;

/// Copies the operator's settings from `old` to `new`. `new` keeps the facts of its own host.
pub fn node(old: &Node, new: &mut Node) -> Result {
    let (from, to) = addresses(old, new)?;
    (new.taints, new.patches, new.start_timeout) = (old.taints.clone(), old.patches.clone(), old.start_timeout);
    new.kubelet_extra_args = old.kubelet_extra_args.clone();
    new.kubelet_extra_args.retain(|arg| !["hostname-override", "provider-id"].contains(&arg.name.as_str()));
    new.kubelet_extra_args.iter_mut().for_each(|arg| arg.value = readdress(&arg.value, from, to));
    Ok(())
}

/// A manifest with the new node's address and, for etcd, its name.
pub fn pod(mut pod: Value, old: &Node, new: &Node) -> Result<Value> {
    let (from, to) = addresses(old, new)?;
    let mut pending = vec![&mut pod];
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) if *text == format!("--name={}", old.name) => *text = format!("--name={}", new.name),
            Value::String(text) => *text = readdress(text, from, to),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
    Ok(pod)
}

/// etcd's manifest as that of a cluster's first member.
pub fn as_only_member(mut etcd: Manifest) -> Result<Manifest> {
    let Some((name, urls)) = etcd.flag("name").zip(etcd.flag("initial-advertise-peer-urls")) else {
        return Err(Failure::new("etcd's manifest lacks --name or --initial-advertise-peer-urls"));
    };
    let members = urls.split(',').map(|url| format!("{name}={url}")).collect::<Vec<_>>().join(",");
    for field in ["command", "args"] {
        let Some(words) = etcd.pod["spec"]["containers"][0].get_mut(field).and_then(Value::as_array_mut) else {
            continue;
        };
        let rewrite = |(word, flag): (&Value, &str)| match flag {
            "initial-cluster" if word.as_str()?.starts_with('-') => Some(format!("--initial-cluster={members}").into()),
            "initial-cluster" | "initial-cluster-state" => None,
            _ => Some(word.clone()),
        };
        *words = words.iter().zip(render::pods::flag_names(words)).filter_map(rewrite).collect();
    }
    Ok(etcd)
}

fn addresses(old: &Node, new: &Node) -> Result<(IpAddr, IpAddr)> {
    let (from, to) = (old.api_endpoint()?.advertise_address, new.api_endpoint()?.advertise_address);
    if from.is_ipv4() != to.is_ipv4() {
        return Err(Failure::new(format!(
            "the snapshot's control plane was at {from}, and {to} is of the other family"
        ))
        .line("name one of this host's addresses with --apiserver-advertise-address"));
    }
    Ok((from, to))
}

#[cfg(test)]
mod tests {
    use render::pods::Component;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_whole_addresses_are_replaced() {
        for (from, to, text, expected) in [
            ("10.0.0.1", "10.9.9.9", "--a=https://10.0.0.1:1,é10.0.0.1", "--a=https://10.9.9.9:1,é10.9.9.9"),
            ("10.0.0.1", "10.9.9.9", "110.0.0.1,10.0.0.11", "110.0.0.1,10.0.0.11"),
            ("fd00::1", "fd00::2", "--a=fd00::1,[fd00::1]:1,fd00::1:1", "--a=fd00::2,[fd00::2]:1,fd00::1:1"),
        ] {
            assert_eq!(readdress(text, from.parse().unwrap(), to.parse().unwrap()), expected);
        }
    }

    #[test]
    fn a_member_that_joined_becomes_the_first() {
        let manifest = |words: &[&str]| {
            let command = [&["etcd", "--name=b", "--initial-advertise-peer-urls=B"], words].concat();
            let pod = json!({"spec": {"containers": [{"command": command}]}});
            Manifest::of(Component::Etcd, &pod)
        };
        for words in [
            &["--initial-cluster=a=A,b=B", "--initial-cluster-state=existing"][..],
            &["--initial-cluster", "a=A,b=B", "-initial-cluster-state", "existing"],
        ] {
            assert_eq!(as_only_member(manifest(words)).unwrap().pod, manifest(&["--initial-cluster=b=B"]).pod);
        }
    }
}
