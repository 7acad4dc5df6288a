//! Turns the reply of `/v1/files` into a pod's files, and fills its templates.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::manifest::metadata_files::{IDENTITY_FILE, MetadataFiles, Piece, pieces};

/// The reply of `/v1/files`.
#[derive(Deserialize)]
pub(super) struct FilesReply {
    /// The content of each file, by its name.
    files: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    /// The group's pods in the order of their ranks, if none is missing.
    members: Option<Vec<Member>>,
}

/// The fields of a peer that a template can have.
#[derive(Deserialize)]
struct Member {
    pod: String,
    ip: String,
    dns: Option<String>,
}

impl FilesReply {
    /// The files that can be made now, and the names of the `wanted` ones that cannot.
    pub fn into_files(mut self, wanted: &MetadataFiles) -> (BTreeMap<String, String>, Vec<String>) {
        let mut lacking = Vec::new();
        if wanted.audience.is_some() && !self.files.contains_key(IDENTITY_FILE) {
            lacking.push(IDENTITY_FILE.into());
        }
        for (name, template) in &wanted.templates {
            match self.fill(template) {
                Some(text) => self.files.extend([(name.clone(), text)]),
                None => lacking.push(name.clone()),
            }
        }
        (self.files, lacking)
    }

    /// Fills a template. Gives `None` while one of its variables is not known, or one of its peers is missing.
    fn fill(&self, template: &str) -> Option<String> {
        let filled = pieces(template).into_iter().map(|piece| match piece {
            Piece::Text(text) => Some(text.into()),
            Piece::Variable(name) => self.variables.get(name).cloned(),
            Piece::EachPeer(text) => {
                let each = self.members.as_ref()?.iter().enumerate().map(|(rank, member)| member.fill(text, rank));
                Some(each.collect::<Vec<_>>().join(","))
            }
        });
        filled.collect()
    }
}

impl Member {
    fn fill(&self, text: &str, rank: usize) -> String {
        text.replace("{pod}", &self.pod)
            .replace("{dns}", self.dns.as_ref().unwrap_or(&self.ip))
            .replace("{ip}", &self.ip)
            .replace("{rank}", &rank.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn files(members: &Value) -> (Value, Vec<String>) {
        let templates = json!({
            "name": "é $(AKASH_POD) $(HOME) $(AKASH_ ${x} $(",
            "cluster": "[$(peers:{pod}=http://{dns}:2380 #{rank})]",
            "url": "$(AKASH_PUBLIC_URL)",
        });
        let wanted = serde_json::from_value(json!({"audience": "vault", "templates": templates})).unwrap();
        let reply = json!({"files": {"env": ""}, "variables": {"AKASH_POD": "db-1"}, "members": members});
        let (files, lacking) = serde_json::from_value::<FilesReply>(reply).unwrap().into_files(&wanted);
        (json!(files), lacking)
    }

    #[test]
    fn a_template_is_filled_whole_or_not_at_all() {
        let name = "é db-1 $(HOME) $(AKASH_ ${x} $(";
        let members = json!([{"pod": "db-0", "ip": "10.0.0.1", "dns": "db-0.db"}, {"pod": "db-1", "ip": "10.0.0.2"}]);
        let cluster = "[db-0=http://db-0.db:2380 #0,db-1=http://10.0.0.2:2380 #1]";
        let lacking = |names: &[&str]| names.iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(
            files(&members),
            (json!({"env": "", "name": name, "cluster": cluster}), lacking(&["identity.jwt", "url"]))
        );
        assert_eq!(
            files(&Value::Null),
            (json!({"env": "", "name": name}), lacking(&["identity.jwt", "cluster", "url"]))
        );
    }
}
