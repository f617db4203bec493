//! Writing every object of a resource again, so that the API server stores it with its present encryption key.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{Api, Result, api::escape};

/// Few enough that a page of the largest objects fits in memory.
const PAGE: usize = 50;
const AT_ONCE: usize = 8;

/// Rewrites the objects of `resource`, such as `secrets` or `widgets.example.com`, and returns how many there are,
/// unless the resource is not served.
pub async fn resource(api: &Api, resource: &str) -> Result<Option<usize>> {
    let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
    let Some((version, kind)) = discover(api, plural, group).await? else { return Ok(None) };
    let (root, plural) = (root(&version), escape(plural));
    let (mut count, mut rest) = (0, String::new());
    loop {
        let mut page = match api.json(&format!("{root}/{plural}?limit={PAGE}&continue={}", escape(&rest))).await {
            // etcd has compacted away the state that the first page showed. What is rewritten already costs no write.
            Err(error) if error.status() == Some(410) && !rest.is_empty() => {
                (count, rest) = Default::default();
                continue;
            }
            page => page?,
        };
        let items = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        count += items.len();
        let put = async |mut object: Value| {
            (object["apiVersion"], object["kind"]) = (version.as_str().into(), kind.as_str().into());
            let text = |field| object["metadata"][field].as_str().map(escape);
            let scope = text("namespace").map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
            match api.put(&format!("{root}{scope}/{plural}/{}", text("name").unwrap_or_default()), &object).await {
                // Someone else has deleted or written it meanwhile.
                Err(error) if matches!(error.status(), Some(404 | 409)) => Ok(()),
                other => other.map(drop),
            }
        };
        stream::iter(items).map(put).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        rest = page["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
        if rest.is_empty() {
            return Ok(Some(count));
        }
    }
}

/// An `apiVersion` that serves the resource, and its kind.
async fn discover(api: &Api, plural: &str, group: &str) -> Result<Option<(String, String)>> {
    let versions = match group {
        "" => vec!["v1".to_owned()],
        _ => {
            let groups = api.json("/apis").await?;
            let own = items(&groups["groups"]).filter(|it| it["name"] == group).flat_map(|it| items(&it["versions"]));
            own.filter_map(|it| it["groupVersion"].as_str().map(str::to_owned)).collect()
        }
    };
    for version in versions {
        let listed = api.json(&root(&version)).await?;
        if let Some(kind) =
            items(&listed["resources"]).find(|it| it["name"] == plural).and_then(|it| it["kind"].as_str())
        {
            return Ok(Some((version, kind.to_owned())));
        }
    }
    Ok(None)
}

fn root(version: &str) -> String {
    format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
