//! An API server that gives prepared answers in order, for tests.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use http::{Request, Response};
use kube::client::Body;
use serde_json::Value;

use super::Api;

#[derive(Clone)]
pub struct Script {
    answers: Arc<Mutex<VecDeque<(u16, Value)>>>,
    seen: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Script {
    pub fn new(answers: impl IntoIterator<Item = (u16, Value)>) -> Self {
        Self { answers: Arc::new(Mutex::new(answers.into_iter().collect())), seen: Arc::default() }
    }

    pub fn api(&self) -> Api {
        let script = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let script = script.clone();
            async move {
                let method = request.method().to_string();
                let body = request.into_body().collect_bytes().await.unwrap();
                script.seen.lock().unwrap().push((method, serde_json::from_slice(&body).unwrap_or_default()));
                let (code, answer) = script.answers.lock().unwrap().pop_front().expect("the script has ended");
                let mut response = Response::builder().status(code);
                if let Some(seconds) = answer["details"]["retryAfterSeconds"].as_u64() {
                    response = response.header(http::header::RETRY_AFTER, seconds);
                }
                Ok::<_, Infallible>(response.body(Body::from(answer.to_string().into_bytes())).unwrap())
            }
        });
        Api::new(kube::Client::new(service, "default"), "https://scripted".to_owned())
    }

    pub fn methods(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|(method, _)| method.clone()).collect()
    }

    pub fn last_body(&self) -> Value {
        self.seen.lock().unwrap().last().unwrap().1.clone()
    }
}
