//! A manifest's pod, run and probed as the kubelet would.

use std::path::PathBuf;

use serde_json::Value;
use testkit::get;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::container::{Container, SECRET, Spec};
use super::{find, items, succeed, text};
use crate::command::*;

pub fn path_of(manifest: &str) -> PathBuf {
    repository().join("deploy/kubernetes").join(manifest)
}

pub struct Pod {
    /// All the objects in the pod's manifest.
    pub objects: Value,
    /// The pod's last container, which is the only one that runs.
    pub container: Container,
}

impl Pod {
    /// `store` is the value of that key in the secret. `edit` changes the files of its ConfigMap.
    pub fn start(manifest: &str, store: &str, edit: impl Fn(String) -> String) -> Self {
        let mut read = command_of("kubectl", "patch --local --type merge --patch {} -o json -f");
        let json = succeed(read.arg(path_of(manifest)));
        let objects: Value = serde_json::Deserializer::from_str(&json)
            .into_iter::<Value>()
            .map(Result::unwrap)
            .collect();
        let workload = workload(&objects);
        let pod = &workload["template"]["spec"];
        let container = items(&pod["containers"]).last().unwrap();

        let mut spec = Spec::default();
        spec.command.push(container["command"][0].as_str().unwrap_or("weirgate").into());
        spec.command.extend(items(&container["args"]).iter().map(text));
        for variable in items(&container["env"]) {
            let name = text(&variable["name"]);
            let value = match variable["valueFrom"]["secretKeyRef"]["key"].as_str() {
                Some("store") => store.into(),
                Some(_) => SECRET.into(),
                None => text(&variable["value"]),
            };
            for argument in &mut spec.command {
                *argument = argument.replace(&format!("$({name})"), &value);
            }
            spec.env.push((name, value));
        }
        for mount in items(&container["volumeMounts"]) {
            let path = text(&mount["mountPath"]);
            let mut claims = items(&workload["volumeClaimTemplates"]).iter();
            if claims.any(|claim| claim["metadata"]["name"] == mount["name"]) {
                assert!(pod["securityContext"]["fsGroup"].is_u64(), "only root could write to it");
                spec.volumes.push(path);
                continue;
            }
            let config_map = find(&objects, "kind", "ConfigMap");
            let volume = find(&pod["volumes"], "name", &text(&mount["name"]));
            assert_eq!(volume["configMap"]["name"], config_map["metadata"]["name"]);
            for (name, content) in config_map["data"].as_object().unwrap() {
                spec.files.push((format!("{path}/{name}"), edit(text(content))));
            }
        }
        Self { container: Container::start(spec), objects }
    }

    pub fn template(&self) -> &Value {
        &workload(&self.objects)["template"]
    }

    /// Resolves a port's name or number.
    pub fn port(&self, port: &Value) -> u16 {
        let ports = &self.containers().last().unwrap()["ports"];
        self.container
            .port(port.as_str().map_or(port, |name| &find(ports, "name", name)["containerPort"]))
    }

    pub fn is_ready(&self) -> bool {
        self.passes("readinessProbe")
    }

    pub fn is_alive(&self) -> bool {
        self.passes("livenessProbe")
    }

    fn containers(&self) -> &[Value] {
        items(&self.template()["spec"]["containers"])
    }

    /// A container that has no such probe passes.
    fn passes(&self, kind: &str) -> bool {
        self.containers().iter().filter_map(|container| container.get(kind)).all(|probe| {
            if let Some(path) = probe["httpGet"]["path"].as_str() {
                return get(self.port(&probe["httpGet"]["port"]), path).status() == 200;
            }
            crate::application::runtime().block_on(async {
                let channel = crate::envoy::channel(self.port(&probe["grpc"]["port"])).await;
                let request = HealthCheckRequest { service: text(&probe["grpc"]["service"]) };
                let response = HealthClient::new(channel).check(request).await.unwrap();
                response.get_ref().status() == ServingStatus::Serving
            })
        })
    }
}

/// The `spec` of the Deployment or the StatefulSet.
fn workload(objects: &Value) -> &Value {
    let mut specs = items(objects).iter().map(|object| &object["spec"]);
    specs.find(|spec| spec["template"].is_object()).unwrap()
}
