//! SDLs for tests.

use serde_json::{Value, json};

/// Writes an SDL with these services, each with a profile and a price of its own in the placement `dc`.
///
/// Besides the SDL's own keys, a service may have `count`, `cpu`, `memory`, `gpu`, and `volumes` that map names to sizes.
pub fn sdl(services: &Value) -> String {
    let mut sdl = json!({"version": "2.1"});
    for (name, given) in services.as_object().unwrap() {
        let mut given = given.as_object().unwrap().clone();
        let count = given.remove("count").unwrap_or(json!(1));
        let volumes = given.remove("volumes").unwrap_or(json!({}));
        let cpu = given.remove("cpu").unwrap_or(json!(1));
        let memory = given.remove("memory").unwrap_or(json!("1Gi"));
        let gpu = given.remove("gpu").unwrap_or(Value::Null);

        let mut service = json!({"image": "good", "expose": [{"port": 80, "to": [{"global": true}]}]});
        service.as_object_mut().unwrap().extend(given);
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

/// Writes an [`sdl`] whose placement asks for these `attributes` of a provider.
pub fn sdl_with_attributes(services: &Value, attributes: &Value) -> String {
    let mut document: Value = sdl(services).parse().unwrap();
    document["profiles"]["placement"]["dc"]["attributes"] = attributes.clone();
    document.to_string()
}

/// The `gpu` of a service that has one A100 in the interconnect `group`.
pub fn interconnected_gpu(group: &str) -> Value {
    json!({"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "a100"}]}, "interconnect": {"group": group}}})
}
