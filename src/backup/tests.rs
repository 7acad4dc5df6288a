use std::{collections::BTreeSet, sync::Arc};

use data_encoding::BASE64;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    claims,
    file::{self, Backup, BackupWriter, ReadError},
    kind::RecordKind,
    outcome::{self, LeaseOutcome},
    record::{self, RecordKey},
    restore::RestorePlan,
};
use crate::{
    builder::object::Kind,
    lease::LeaseNamespace,
    observed::{
        lease::{Observed, StoredRevision},
        object::LiveObject,
    },
    plan::context::PlanContext,
    record::{
        checkpoint::CHECKPOINT_ANNOTATION, identity::IdentityKey, revision::Revision, status::RevisionState,
        tenancy::LeaseRecord,
    },
    settings::Settings,
};

/// A file that `leasehold backup` wrote. Like every file in that folder, it is never edited.
fn pinned() -> String {
    std::fs::read_to_string("tests/formats/1/backup.json").unwrap()
}

fn pinned_records() -> Vec<Value> {
    serde_json::from_str::<Value>(&pinned()).unwrap()["records"].as_array().unwrap().clone()
}

fn pinned_record(kind: RecordKind) -> Value {
    pinned_records().into_iter().find(|record| RecordKind::of(record) == Some(kind)).unwrap()
}

fn file_of(records: &[Value]) -> String {
    let mut bytes = Vec::new();
    let mut writer = BackupWriter::start(&mut bytes, "lease", Timestamp::UNIX_EPOCH).unwrap();
    for record in records {
        writer.add(record).unwrap();
    }
    writer.finish().unwrap();
    String::from_utf8(bytes).unwrap()
}

fn objects_in(bytes: &[u8]) -> Result<Vec<Value>, ReadError> {
    let text = file::decode(bytes)?;
    Ok(Backup::read(&text)?.records.iter().map(|record| record.object("elsewhere")).collect())
}

fn refusal(text: &str) -> ReadError {
    objects_in(text.as_bytes()).map(drop).unwrap_err()
}

#[test]
fn a_file_of_format_one_restores_every_kind_whole() {
    let objects = objects_in(pinned().as_bytes()).unwrap();
    let keys = objects_in(&std::fs::read("tests/formats/1/backup-of-a-key.json").unwrap()).unwrap();
    assert!(IdentityKey::read(&keys[0]).is_some());
    let books = objects_in(&std::fs::read("tests/formats/1/backup-of-blocks-and-books.json").unwrap()).unwrap();
    let kinds: BTreeSet<_> = objects.iter().chain(&keys).chain(&books).filter_map(RecordKind::of).collect();
    assert_eq!(kinds, RecordKind::ALL.into());
    let mut expected = pinned_records();
    for record in &mut expected {
        record["metadata"]["namespace"] = "elsewhere".into();
    }
    assert_eq!(objects, expected);

    let of_kind = |kind| objects.iter().filter(move |object| RecordKind::of(object) == Some(kind));
    assert!(of_kind(RecordKind::Revision).all(|secret| Revision::decode(secret).is_ok()));
    let leases: Vec<_> = of_kind(RecordKind::Tenancy).map(|tenancy| LeaseRecord::read(tenancy).unwrap()).collect();
    assert!(leases.iter().any(|lease| lease.status.state_of(lease.spec.revision) == RevisionState::Failed));
    assert!(leases.iter().any(|lease| !lease.status.node_ports.is_empty()));
}

#[test]
fn layout_and_encoding_do_not_matter() {
    let indented = format!("{:#}", serde_json::from_str::<Value>(&pinned()).unwrap());
    let utf16: Vec<u8> = format!("\u{feff}{}", pinned()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [indented.into(), pinned().replace('\n', "\r\n").into(), format!("\u{feff}{}", pinned()).into(), utf16]
    {
        assert_eq!(objects_in(&bytes), objects_in(pinned().as_bytes()));
    }
}

#[test]
fn a_number_that_parsing_rounds_keeps_the_checksum() {
    let mut tuning = pinned_record(RecordKind::Tuning);
    tuning["spec"]["numbers"] = (1..500).map(|divisor| 1.0 + 1.0 / f64::from(divisor)).collect();
    assert!(objects_in(file_of(&[tuning]).as_bytes()).is_ok());
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let whole = file_of(&[RecordKind::Tenancy, RecordKind::Tuning].map(pinned_record));
    for length in 0..whole.trim_end().len() {
        let refused = objects_in(&whole.as_bytes()[..length]).map(drop).unwrap_err();
        assert!(matches!(refused, ReadError::Truncated | ReadError::NotText), "{length}: {refused}");
    }
}

#[test]
fn a_changed_or_missing_record_is_refused_unless_the_checksum_is_null() {
    assert_eq!(refusal(&pinned().replacen("eyJ", "eyK", 1)), ReadError::Changed);
    let mut edited: Value = serde_json::from_str(&pinned()).unwrap();
    edited["records"].as_array_mut().unwrap().remove(0);
    assert_eq!(refusal(&edited.to_string()), ReadError::Changed);
    edited["sha256"] = Value::Null;
    assert!(objects_in(edited.to_string().as_bytes()).is_ok());
    edited.as_object_mut().unwrap().remove("sha256");
    assert!(matches!(refusal(&edited.to_string()), ReadError::Damaged { .. }));
}

#[test]
fn a_newer_file_or_record_is_refused() {
    assert_eq!(refusal(r#"{"records": "in another shape", "format": 2}"#), ReadError::NewerFile(2));
    for kind in [RecordKind::Tenancy, RecordKind::Tuning, RecordKind::Market, RecordKind::Reservation] {
        let mut record = pinned_record(kind);
        record["spec"]["format"] = 2.into();
        assert!(matches!(refusal(&file_of(&[record])), ReadError::NewerRecord { .. }), "{kind:?}");
    }
    for kind in [RecordKind::Revision, RecordKind::Release] {
        let mut secret = pinned_record(kind);
        *secret["data"].as_object_mut().unwrap().values_mut().next().unwrap() =
            BASE64.encode(br#"{"format":2}"#).into();
        assert!(matches!(refusal(&file_of(&[secret])), ReadError::NewerRecord { .. }), "{kind:?}");
    }
}

#[test]
fn what_is_no_record_is_refused_and_never_quoted() {
    let tuning = pinned_record(RecordKind::Tuning);
    let named = json!({"name": "a"});
    for other in [
        json!("planted"),
        json!({"apiVersion": "v1", "kind": "Secret", "type": "planted", "metadata": named}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": named}),
        json!({"apiVersion": tuning["apiVersion"], "kind": "Tuning", "metadata": {"name": "../planted"}}),
    ] {
        assert_eq!(refusal(&file_of(&[tuning.clone(), other])), ReadError::NoRecord(2));
    }
    assert!(matches!(refusal(&file_of(&[tuning.clone(), tuning])), ReadError::Repeated(_)));
    assert_eq!(refusal(r#"{"apiVersion": "v1", "kind": "List", "items": []}"#), ReadError::NoBackup);
    assert_eq!(refusal(&file_of(&[]).replace("lease", "a/b")), ReadError::InvalidNamespace);
    for text in [r#""planted""#, r#"{"format": "planted"}"#, r#"{"format": 1, "createdAt": "planted"}"#] {
        assert!(!refusal(text).to_string().contains("planted"), "{text}");
    }
}

#[test]
fn a_tenancy_is_saved_with_a_checkpoint_and_a_damaged_one_as_it_is() {
    let stored: Vec<Value> = serde_json::from_str(include_str!("../../tests/formats/1/tenancies.json")).unwrap();
    let mut tenancy = stored[0].clone();
    tenancy["metadata"]["uid"] = "before".into();
    tenancy["metadata"]["ownerReferences"] = json!([{"uid": "gone"}]);
    let saved = record::to_saved(RecordKind::Tenancy, tenancy.clone());
    assert_eq!(Vec::from_iter(saved["metadata"].as_object().unwrap().keys()), ["annotations", "labels", "name"]);
    assert!(saved["metadata"]["annotations"][CHECKPOINT_ANNOTATION].is_string() && saved["status"].is_null());

    tenancy["spec"]["revision"] = "damaged".into();
    let saved = record::to_saved(RecordKind::Tenancy, tenancy.clone());
    assert_eq!([&saved["spec"], &saved["status"]], [&tenancy["spec"], &tenancy["status"]]);
    assert_eq!(objects_in(file_of(&[saved]).as_bytes()).unwrap()[0]["spec"], tenancy["spec"]);
}

#[test]
fn claims_come_first_a_tenancy_after_its_revisions_and_the_market_last() {
    let text = pinned();
    let backup = Backup::read(&text).unwrap();
    let plan = RestorePlan::new(&backup, &BTreeSet::new());
    assert_eq!(plan.records().count(), backup.records.len());
    let [groundwork, leases, drivers] = plan.stages();
    let kinds = |stage: &[Vec<&file::SavedRecord<'_>>]| {
        stage.iter().flatten().map(|record| record.key.kind).collect::<BTreeSet<_>>()
    };
    let first = [RecordKind::ProviderHost, RecordKind::ProviderLeasedIp, RecordKind::Tuning, RecordKind::Reservation];
    assert_eq!(kinds(groundwork), first.into());
    assert!(leases.iter().all(|sequence| sequence.last().unwrap().key.kind == RecordKind::Tenancy));
    assert_eq!(kinds(drivers), [RecordKind::Market, RecordKind::Release].into());
}

#[test]
fn a_restore_that_stopped_at_any_write_goes_on_with_the_rest() {
    let text = pinned();
    let backup = Backup::read(&text).unwrap();
    let keys = |existing: &BTreeSet<RecordKey>| -> Vec<RecordKey> {
        RestorePlan::new(&backup, existing).records().map(|record| record.key.clone()).collect()
    };
    let all = keys(&BTreeSet::new());
    for written in 0..=all.len() {
        assert_eq!(keys(&all[..written].iter().cloned().collect()), all[written..]);
    }
}

#[test]
fn nothing_is_written_of_a_lease_that_has_its_tenancy() {
    let text = pinned();
    let backup = Backup::read(&text).unwrap();
    let tenancies = backup.records.iter().filter(|record| record.key.kind == RecordKind::Tenancy);
    let existing = tenancies.map(|record| record.key.clone()).collect();
    assert!(RestorePlan::new(&backup, &existing).records().all(|record| record.lease.is_none()));
}

#[test]
fn a_lease_with_no_workloads_is_judged_by_its_records() {
    let settings = Settings::default();
    let context = PlanContext::at(Timestamp::UNIX_EPOCH, &settings, None, &|_| None);
    let judge = |tenancy: Option<&Value>, secrets: &[Value]| {
        let stored = |secret| (RecordKey::new(RecordKind::Revision, secret).name, StoredRevision::read(secret).into());
        let observed = Observed {
            record: tenancy.map(|tenancy| LeaseRecord::read(tenancy).map(Arc::new)),
            revisions: secrets.iter().map(stored).collect(),
            ..Observed::default()
        };
        outcome::judge(&observed, &context).0
    };
    let mut secrets = pinned_records();
    secrets.retain(|record| RecordKind::of(record) == Some(RecordKind::Revision));
    let mut tenancy = pinned_record(RecordKind::Tenancy);
    assert_eq!(judge(None, &secrets), LeaseOutcome::Unrecorded);
    assert_eq!(judge(Some(&tenancy), &secrets), LeaseOutcome::Recreated);
    assert_eq!(judge(Some(&tenancy), &[]), LeaseOutcome::Unreadable);
    tenancy["spec"]["state"] = "Closed".into();
    assert_eq!(judge(Some(&tenancy), &[]), LeaseOutcome::Closed);
    tenancy["spec"]["state"] = "damaged".into();
    assert_eq!(judge(Some(&tenancy), &secrets), LeaseOutcome::Unreadable);
}

#[test]
fn a_host_is_with_the_holder_of_its_claim_or_else_with_its_route() {
    let lease_with = |name: &str, kind| {
        let live = LiveObject::read(kind, &json!({"metadata": {"name": "a.test"}}));
        let objects = [((kind, "a.test".into()), Arc::new(live))].into();
        (LeaseNamespace::from(name), Arc::new(Observed { objects, ..Observed::default() }))
    };
    let user = |leases: &[_]| claims::current_users(leases)[&(Kind::ProviderHost, "a.test".into())].to_string();
    let routed = lease_with("routed", Kind::Ingress);
    let holder = lease_with("holder", Kind::ProviderHost);
    assert_eq!(user(std::slice::from_ref(&routed)), "routed");
    assert_eq!(user(&[routed.clone(), holder.clone()]), "holder");
    assert_eq!(user(&[holder, routed]), "holder");
}
