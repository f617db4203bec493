//! SeaweedFS as an S3 server on a host.

use std::path::Path;

use super::{Host, Lab, soak_tool};

/// The secret half of the credentials.
pub const SECRET_KEY: &str = "hidden-key";

/// The lines of `NAME=VALUE` with which a client reaches the server on `host`.
pub fn variables(host: &Host) -> String {
    format!(
        "AWS_ACCESS_KEY_ID=backup\nAWS_SECRET_ACCESS_KEY={SECRET_KEY}\nAWS_ENDPOINT_URL=http://{}:8333\n",
        host.name()
    )
}

/// Starts the server, with an empty bucket `backups`. Port 8888 serves its objects to anyone.
pub fn start(lab: &Lab, host: &Host) {
    std::fs::copy(soak_tool("weed"), Path::new(lab.status()["shared"].as_str().unwrap()).join("weed")).unwrap();
    host.write("/root/s3.env", &variables(host));
    host.run(
        "systemd-run -p EnvironmentFile=/root/s3.env /shared/weed server -s3 -dir=/srv -ip=$HOSTNAME -ip.bind=0.0.0.0 \
            -master.volumeSizeLimitMB=1024 -volume.max=32 -master.telemetry=false
        timeout 120 sh -c 'until curl -s -o /dev/null localhost:8333; do sleep 0.5; done'
        echo s3.bucket.create -name backups | /shared/weed shell -master $HOSTNAME:9333",
    );
}
