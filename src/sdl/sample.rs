//! SDLs for tests.

use serde_json::{Value, json};

/// An SDL with these services. Each may have `count`, `cpu`, `memory`, `gpu`, and `volumes` that map names to sizes.
pub fn sdl(services: &Value) -> String {
    let mut sdl = json!({"version": "2.1"});
    for (name, given) in services.as_object().unwrap() {
        let mut service = json!({"image": "good", "expose": [{"port": 80, "to": [{"global": true}]}], "count": 1, "volumes": {}, "cpu": 1, "memory": "1Gi", "gpu": null});
        service.as_object_mut().unwrap().extend(given.as_object().unwrap().clone());
        let [count, volumes, cpu, memory, gpu] = ["count", "volumes", "cpu", "memory", "gpu"]
            .map(|key| service.as_object_mut().unwrap().remove(key).unwrap());
        let mut storage = vec![json!({"size": "1Gi"})];
        for (volume, size) in volumes.as_object().unwrap() {
            storage.push(json!({"name": volume, "size": size, "attributes": {"persistent": true}}));
            service["params"]["storage"][volume]["mount"] = format!("/{volume}").into();
        }
        sdl["services"][name] = service;
        sdl["profiles"]["compute"][name]["resources"] =
            json!({"cpu": {"units": cpu}, "memory": {"size": memory}, "gpu": gpu, "storage": storage});
        sdl["profiles"]["placement"]["dc"]["pricing"][name] = json!({"denom": "uact", "amount": 1});
        sdl["deployment"][name]["dc"] = json!({"profile": name, "count": count});
    }
    sdl.to_string()
}
