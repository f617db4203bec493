//! etcd's maintenance, and backups that outlive their hosts.

mod soak;
