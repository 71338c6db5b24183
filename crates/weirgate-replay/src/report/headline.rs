//! The result in a sentence or two, for the text and for the page.

use weirgate_rules::text::{number, share};

use super::Report;

impl Report {
    /// What became of the requests. There is no count where it would mislead.
    pub fn headline(&self) -> Vec<String> {
        let Self { requests, allowed, refused, shadow_refused, exempt, span, .. } = *self;
        if self.proposal.is_some() {
            return Vec::new();
        }
        let with_share = |count| format!("({})", share(count, requests));
        let unjudged =
            Vec::from_iter(self.rules.iter().flat_map(|rule| &rule.unjudged).map(String::as_str));
        let judges_nothing = !unjudged.is_empty()
            && refused + shadow_refused == 0
            && self.rules.iter().all(|rule| !rule.judges_any);
        let has_shadows = self.rules.iter().any(|rule| rule.shadow);
        let has_only_shadows =
            has_shadows && refused == 0 && self.rules.iter().all(|rule| rule.shadow);

        let exempt =
            if exempt > 0 { format!(" ({} exempt)", number(exempt)) } else { String::new() };
        let enforced = format!(
            "{} allowed{exempt}, {} refused {}",
            number(allowed),
            number(refused),
            with_share(refused)
        );
        let more = if has_only_shadows { "" } else { " more" };
        let shadow = format!(
            "{}{more} would be refused {} without shadow mode",
            number(shadow_refused),
            with_share(shadow_refused)
        );
        let too_short = format!(
            "The log covers {span}, which is too short to judge {}{}",
            unjudged.join(" and "),
            if judges_nothing { "" } else { ", so more may be refused" }
        );
        let lines = [
            (!judges_nothing && !has_only_shadows).then_some(enforced),
            (!judges_nothing && has_shadows).then_some(shadow),
            (!unjudged.is_empty()).then_some(too_short),
        ];
        lines.into_iter().flatten().collect()
    }
}
