//! What the command's arguments make of the cluster's record: a new rotation, `--abort` or `--now`.

use std::collections::BTreeSet;

use features::rotation::{
    Key, Local, Rotation, encryption,
    keys::{KeySet, check_supplied},
};
use jiff::Timestamp;
use node::{Failure, Result};

use super::{Options, What};
use crate::live::Live;

/// The record as `options` want it. Nothing in the cluster changes.
pub async fn steer(live: &Live, stored: &Rotation, options: &Options) -> Result<Rotation> {
    let mut next = stored.clone();
    if options.abort || options.now || options.what.is_some() && !stored.is_active() {
        live.require_control_plane("rotate WHAT, --abort or --now", "rotate")?;
    }
    match options.what {
        _ if options.abort && !stored.is_active() => {}
        _ if options.abort => {
            next = stored.turned_back().ok_or_else(|| {
                Failure::new("the last round has begun, so the old keys may be gone from some nodes")
                    .line("run the command without --abort to finish")
            })?;
        }
        Some(what) if !stored.is_active() => {
            return begin(live, stored, what, options).await.map_err(Failure::nothing_changed);
        }
        Some(What::One(key)) if stored.has(key) => {}
        Some(what) if keys(live, what)?.is_subset(&stored.keys) => {}
        Some(_) => {
            return Err(Failure::new(format!("a rotation of {} is under way", stored.names()))
                .line("finish it with 'rotate' alone, or end it with 'rotate --abort'"));
        }
        None => {}
    }
    if stored.is_active() && options.supplied.is_some() && stored.supplier.is_none() {
        return Err(Failure::new("the rotation that is under way generates its CA").line("'rotate --abort' ends it"));
    }
    next.now |= options.now && next.is_active();
    if next.now && !stored.now {
        consequences(&next).for_each(|line| live.context.report.warn(&format!("[rotate] {line}")));
    }
    Ok(next)
}

async fn begin(live: &Live, stored: &Rotation, what: What, options: &Options) -> Result<Rotation> {
    let (context, cluster, now) = (&live.context, &live.stored.cluster, Timestamp::now());
    let mut next = stored.begin(keys(live, what)?, now);
    next.now = options.now;
    let old = super::own_part::check(live, &next)?;
    if next.has(Key::Encryption) && !live.stored.extras.encryption.enabled && old.encryption == Default::default() {
        return Err(
            Failure::new("this cluster encrypts nothing").line("'encryption: {enabled: true}' in Extras turns that on")
        );
    }
    if let Some(pem) = &options.supplied {
        let (What::One(key), true) = (what, next.keys.iter().all(|key| key.authority().is_some())) else {
            return Err(Failure::new("--ca-cert and --ca-key go with ca, etcd-ca or front-proxy-ca"));
        };
        check_supplied(pem, &old.authority(key)?, &next.retired, now)
            .map_err(|why| Failure::new(format!("the supplied CA cannot be used: {why}")))?;
        next.supplier = Some(context.node.registered_name());
    }
    context.say(format!("[rotate] To replace: {}", next.names()));
    if next.has(Key::Encryption) {
        let resources = live.stored.extras.encryption.wanted().into_iter().reduce(|list, one| format!("{list}, {one}"));
        context.say(format!("[rotate] To encrypt from now on: {}", resources.as_deref().unwrap_or("nothing")));
    }
    consequences(&next).for_each(|line| context.say(format!("[rotate] {line}")));
    cuts_off(&old).iter().for_each(|line| context.report.warn(&format!("[rotate] WARNING: {line}")));
    if options.dry_run {
        return Ok(next);
    } else if !options.yes && !live.confirm("[rotate] Are you sure you want to proceed?").await? {
        return Err(Failure::new("the answer was not yes").line("--yes goes on without asking"));
    }
    if options.supplied.is_some() {
        Local { rotation: next.clone(), identity: None, supplied: options.supplied.clone() }.store(cluster)?;
    }
    Ok(next)
}

fn keys(live: &Live, what: What) -> Result<BTreeSet<Key>> {
    let cluster = &live.stored.cluster;
    let encrypts = live.stored.extras.encryption.enabled && encryption::in_use(cluster)?.is_some();
    match what {
        What::One(Key::EtcdCa) if cluster.etcd.local().is_none() => {
            Err(Failure::new("this cluster's etcd is external, and its CA is not kubewright's to replace"))
        }
        What::One(key) => Ok([key].into()),
        What::All => {
            let applies =
                |key: &Key| key.authority().map_or(*key != Key::Encryption || encrypts, |it| it.applies_to(cluster));
            Ok(Key::ALL.into_iter().filter(applies).collect())
        }
    }
}

/// What a rotation that goes forward breaks.
pub fn consequences(rotation: &Rotation) -> impl Iterator<Item = &'static str> {
    let (ca, tokens) = (rotation.has(Key::Ca), rotation.has(Key::ServiceAccount));
    let all = [
        (true, "Each control plane restarts components three times. With only one, the API is down for each restart"),
        (ca, "Every client certificate from the old CA stops working, such as that in a copy of admin.conf"),
        (rotation.has(Key::EtcdCa), "Every client certificate from etcd's old CA stops working"),
        (tokens, "Every service account token that is kept outside a pod's projected volume stops working"),
        (
            rotation.now && tokens,
            "With --now, pods get 401 until they have read their new token, within about a minute",
        ),
        (rotation.now && ca, "With --now, a worker that is not Ready is left out, and has to be reset and join again"),
    ];
    all.into_iter().filter_map(|(applies, line)| (applies && rotation.is_active() && !rotation.aborted).then_some(line))
}

fn cuts_off(old: &KeySet) -> Option<&'static str> {
    let line = "The old CA's path length forbids cross-signing: clients that have read only that CA fail from round 2 on, \
                until they restart";
    old.authority(Key::Ca).is_ok_and(|ca| !ca.certificate().may_sign_cas()).then_some(line)
}
