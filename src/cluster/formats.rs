//! What a release has stored must load, whole, in every later one. A file in `tests/formats` is never edited.

use data_encoding::BASE64;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    capacity::reservation::LedgerReservation,
    record::{
        crds::{SCHEMA, crds},
        revision::Revision,
        tenancy::LeaseRecord,
        versioned::Versioned,
    },
    settings::Settings,
};

fn fixtures(kind: &str) -> Vec<Value> {
    let records: Vec<Value> =
        serde_json::from_slice(&std::fs::read(format!("tests/formats/1/{kind}.json")).unwrap()).unwrap();
    assert!(!records.is_empty());
    records
}

fn content(secret: &Value) -> Value {
    let data = secret["data"].as_object().unwrap().values().next().unwrap();
    serde_json::from_slice(&BASE64.decode(data.as_str().unwrap().as_bytes()).unwrap()).unwrap()
}

/// A later release may add fields, and may lose none.
fn assert_keeps(stored: &Value, loaded: &Value, path: &str) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_keeps(field, &loaded[key], &format!("{path}.{key}")));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| assert_keeps(item, &loaded[index], path));
        }
        Value::Number(number) => assert_eq!(number.as_f64(), loaded.as_f64(), "{path}"),
        _ => assert_eq!(stored, loaded, "{path}"),
    }
}

fn assert_loads<Spec: Serialize + DeserializeOwned>(kind: &str) {
    for record in fixtures(kind) {
        assert_keeps(&record["spec"], &json!(Versioned::<Spec>::read(&record).unwrap().spec), kind);
    }
}

#[test]
fn every_record_of_format_one_loads_whole() {
    for tenancy in ["tenancies", "tenancies-with-commands"].into_iter().flat_map(fixtures) {
        let LeaseRecord { spec, status, .. } = LeaseRecord::read(&tenancy).unwrap();
        assert_keeps(&json!([tenancy["spec"], tenancy["status"]]), &json!([spec, status]), "tenancy");
    }
    for secret in fixtures("revisions") {
        // A lease that has lost its record keeps its pods only while a fingerprint comes out the same.
        let revision = Revision::decode(&secret).unwrap();
        for (service, pinned) in revision.services() {
            assert!(pinned.fingerprint.matches(&revision.lease, service));
        }
        assert_keeps(&content(&secret), &content(&revision.encode("lease").secret), "revision");
    }
    for secret in fixtures("releases") {
        assert_keeps(&content(&secret), &json!(crate::record::fleet::Release::read(&secret).unwrap().spec), "release");
    }
    for record in fixtures("reservations") {
        assert_keeps(
            &record["spec"],
            &json!(LedgerReservation::read(&record, &Settings::default()).unwrap().spec),
            "reservation",
        );
    }
    assert_loads::<crate::record::tuning::TuningSpec>("tunings");
    assert_loads::<crate::record::market::MarketSpec>("markets");
    assert_loads::<crate::record::blocks::BlocklistSpec>("blocklists");
}

fn field_paths(schema: &Value, path: &str) -> Vec<String> {
    let named =
        schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (format!("{path}.{name}"), field));
    let unnamed = [&schema["items"], &schema["additionalProperties"]]
        .into_iter()
        .filter(|schema| schema.is_object())
        .map(|schema| (format!("{path}[]"), schema));
    let below: Vec<String> = named.chain(unnamed).flat_map(|(path, field)| field_paths(field, &path)).collect();
    if below.is_empty() {
        vec![format!("{path}: {} {}", schema["type"], schema["enum"]).replace(" null", "").replace('"', "")]
    } else {
        below
    }
}

/// A cluster's CRDs are upgraded only when `SCHEMA` rises, and an old one silently drops new fields.
#[test]
fn a_change_of_fields_comes_with_a_new_schema_number() {
    let own = crds().into_iter().filter(|crd| crd["spec"]["group"] == "leasehold.dev");
    let fields = own.flat_map(|crd| {
        field_paths(
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            crd["spec"]["names"]["kind"].as_str().unwrap(),
        )
    });
    let fields: String = fields.map(|line| line + "\n").collect();
    let path = format!("tests/formats/schema-{SCHEMA}.txt");
    assert!(
        std::fs::read_to_string(&path).is_ok_and(|pinned| pinned == fields),
        "raise SCHEMA, and put this in its file in place of {path}:\n{fields}"
    );
}
