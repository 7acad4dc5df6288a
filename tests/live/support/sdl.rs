//! SDLs of small busybox services.

use std::fs;

use serde_json::{Value, json};

/// A shell script that serves `$PAGE` on port 8080, and stops at once when asked.
pub const SERVER: &str =
    "mkdir -p /www && echo $PAGE > /www/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait";

/// An expose of port 8080 over HTTP, under the generated host and `hosts`.
pub fn routed(hosts: &[&str]) -> Value {
    json!({"port": 8080, "as": 80, "accept": hosts, "to": [{"global": true}]})
}

/// An expose of port 8080 as the raw port `external`, which gets a node port.
pub fn forwarded(external: u16) -> Value {
    json!({"port": 8080, "as": external, "to": [{"global": true}]})
}

/// Writes an SDL from services by name, such as `{"web": {}}`.
///
/// Each service starts as a routed web server, of which it may change any SDL key. It may also have a `count`, a shell
/// `script`, the size of a `volume` at `/data`, `cpu`, `memory` and `gpu`.
pub fn sdl(services: &Value) -> String {
    let mut sdl = json!({"version": "2.1"});
    for (name, given) in services.as_object().unwrap() {
        let mut service = json!({"image": "busybox:1.37", "expose": [routed(&[])], "count": 1, "script": SERVER, "volume": null, "cpu": 0.2, "memory": "32Mi", "gpu": null});
        service.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
        let mut take = |key: &str| service.as_object_mut().unwrap().remove(key).unwrap();
        let count = take("count");
        let script = take("script");
        let volume = take("volume");
        let cpu = take("cpu");
        let memory = take("memory");
        let gpu = take("gpu");
        service["command"] = json!(["sh", "-c", script]);
        let mut storage = vec![json!({"size": "32Mi"})];
        if !volume.is_null() {
            storage.push(json!({"name": "data", "size": volume, "attributes": {"persistent": true, "class": "beta2"}}));
            service["params"]["storage"]["data"]["mount"] = "/data".into();
        }
        sdl["services"][name] = service;
        sdl["profiles"]["compute"][name]["resources"] =
            json!({"cpu": {"units": cpu}, "memory": {"size": memory}, "gpu": gpu, "storage": storage});
        sdl["profiles"]["compute"][name]["resources"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        sdl["profiles"]["placement"]["dc"]["pricing"][name] = json!({"denom": "uact", "amount": 1});
        sdl["deployment"][name]["dc"] = json!({"profile": name, "count": count});
    }
    sdl.to_string()
}

/// An SDL whose `web` service serves `page` on a `port` of the leased IP called `endpoint`.
pub fn on_leased_ip(endpoint: &str, port: u16, page: &str) -> String {
    let expose = json!({"port": 8080, "as": port, "to": [{"global": true, "ip": endpoint}]});
    let mut document: Value =
        serde_json::from_str(&sdl(&json!({"web": {"env": [format!("PAGE={page}")], "expose": [expose]}}))).unwrap();
    document["endpoints"][endpoint]["kind"] = "ip".into();
    document.to_string()
}

/// Reads a file of `sdl-examples`, named without its extension.
pub fn example(name: &str) -> String {
    fs::read_to_string(format!("sdl-examples/{name}.yaml")).unwrap()
}
