//! Where each part of each service stands in the file that a manifest was read from.

use crate::base::{
    diagnostic::{Diagnostic, ServicePart, Span},
    document::reader::Field,
};

/// How many of a service's places are searched. It can have very many, and there is a search for each diagnostic.
const MAX_SEARCHED_PLACES: usize = 4096;

/// Where each part of one service stands in its file.
pub(crate) type Places = Vec<(ServicePart, Span)>;

/// Notes that `part` stands where `field` does, if the file has that field.
pub(crate) fn note_place(places: &mut Places, part: ServicePart, field: Option<Field<'_>>) {
    if let Some(field) = field {
        places.push((part, field.span()));
    }
}

/// The [`Places`] of a manifest, by group and then by service.
#[derive(Clone, Default)]
pub(crate) struct SourceMap(pub Vec<Vec<Places>>);

impl SourceMap {
    /// Gives a diagnostic about a service of group number `group` the span of the part that it names.
    pub fn locate(&self, group: usize, diagnostic: Diagnostic) -> Diagnostic {
        match diagnostic.subject.and_then(|(service, part)| self.span_of(group, service, part)) {
            Some(span) => diagnostic.at(span),
            None => diagnostic,
        }
    }

    /// Finds the span of a service's part, or failing that of its name.
    fn span_of(&self, group: usize, service: usize, part: ServicePart) -> Option<Span> {
        let places = self.0.get(group)?.get(service)?;
        let find = |wanted| places.iter().take(MAX_SEARCHED_PLACES).find(|(part, _)| *part == wanted);
        find(part).or_else(|| find(ServicePart::Name)).map(|(_, span)| *span)
    }
}
