//! The rules of an egress policy, and their defaults.

use std::{collections::HashSet, net::IpAddr};

use http::HeaderName;
use loam_proto::{
    is_dns_subdomain,
    v1::{CredentialHeader, EgressRule, HttpRuleEffects, Ports},
};

use super::Violations;

/// They frame the request, or say where it goes.
const FIXED_HEADERS: [&str; 6] = ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te"];
const ALL_PORTS: i32 = 0;

pub(crate) fn egress_rules(at: &str, mut rules: Vec<EgressRule>) -> Result<Vec<EgressRule>, Violations> {
    let only = |port| Ports { all: None, numbers: vec![port] };
    for rule in &mut rules {
        rule.http.iter_mut().for_each(|http| _ = http.ports.get_or_insert_with(|| only(80)));
        rule.https.iter_mut().for_each(|https| _ = https.ports.get_or_insert_with(|| only(443)));
    }

    let (mut found, mut decided) = (Violations::default(), HashSet::new());
    for (path, rule) in found.listed(format_args!("{at}.rules"), &rules, 256) {
        let kinds = [
            rule.http.as_ref().map(|rule| ("http", &rule.hostnames, &rule.ports, rule.effects.as_ref())),
            rule.https.as_ref().map(|rule| ("https", &rule.hostnames, &rule.ports, rule.effects.as_ref())),
            rule.tls_passthrough.as_ref().map(|rule| ("tls_passthrough", &rule.hostnames, &rule.ports, None)),
        ];
        let Ok((kind, hostnames, ports, effects)) = itertools::Itertools::exactly_one(kinds.into_iter().flatten())
        else {
            found.require(false, path, "must have exactly one of http, https and tls_passthrough");
            continue;
        };
        let path = format!("{path}.{kind}");
        let ports = found.ports(&format!("{path}.ports"), ports.as_ref());
        for (path, pattern) in found.some_items(format_args!("{path}.hostnames"), hostnames, 256, |name| name) {
            let rule = "must be a lowercase DNS name, with or without \"*.\" before it, or \"*\"";
            found.require_valid(is_pattern(pattern), &path, pattern, rule);
            let taken = ports.iter().filter(|&&port| !decided.insert((pattern, port))).count() > 0;
            found.require_valid(!taken, &path, pattern, "another rule has the same name and port");
        }
        effects.into_iter().for_each(|effects| found.effects(&format!("{path}.effects"), effects));
    }
    found.into_result().map(|()| rules)
}

/// The audiences and lifetime of an actor's token. `at` is empty, or ends in a dot.
pub(crate) fn token_terms(at: &str, audiences: &[String], seconds: i64) -> Result<(), Violations> {
    let mut found = Violations::default();
    for (path, audience) in found.some_items(format_args!("{at}audiences"), audiences, 16, |audience| audience) {
        found.require((1..=512).contains(&audience.chars().count()), path, "must be 1 to 512 characters");
    }
    found.require((300..=3600).contains(&seconds), format_args!("{at}expiration_seconds"), "must be 300 to 3600");
    found.into_result()
}

fn is_pattern(text: &str) -> bool {
    let name = text.strip_prefix("*.").unwrap_or(text);
    // Resolvers read a name that ends in a number as an address.
    let numeric =
        name.parse::<IpAddr>().is_ok() || name.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_ok());
    text == "*" || (text.len() <= 253 && is_dns_subdomain(name) && !numeric)
}

impl Violations {
    /// Returns those that are worth a look.
    fn ports(&mut self, at: &str, ports: Option<&Ports>) -> Vec<i32> {
        let Some(Ports { all, numbers }) = self.note(super::required(at, ports)) else { return Vec::new() };
        self.require(all.is_some() == numbers.is_empty(), at, "must have exactly one of all and numbers");
        let listed = self.items(format_args!("{at}.numbers"), numbers, 16, |number| number);
        for (path, number) in &listed {
            self.require((1..=65_535).contains(*number), path, "must be 1 to 65535");
        }
        all.map_or_else(|| listed.into_iter().map(|(_, &number)| number).collect(), |_| vec![ALL_PORTS])
    }

    fn effects(&mut self, at: &str, effects: &HttpRuleEffects) {
        let lowercase = |entry: &CredentialHeader| entry.header.to_ascii_lowercase();
        for (path, entry) in
            self.some_items(format_args!("{at}.replace_headers"), &effects.replace_headers, 16, lowercase)
        {
            let CredentialHeader { header, prefix, credential_uri, actor_jwt } = entry;
            let free = header.len() <= 256
                && header.parse::<HeaderName>().is_ok_and(|name| !FIXED_HEADERS.contains(&name.as_str()));
            self.require_valid(
                free,
                format_args!("{path}.header"),
                header,
                "must name an HTTP header that can hold a credential",
            );
            // Neither is quoted, in case a secret was put there.
            let plain = prefix.len() <= 1024 && !prefix.contains(char::is_control);
            self.require(
                plain,
                format_args!("{path}.prefix"),
                "must be at most 1024 bytes, without control characters",
            );
            self.require(
                credential_uri.is_empty() == actor_jwt.is_some(),
                &path,
                "must have exactly one of credential_uri and actor_jwt",
            );
            self.require(
                credential_uri.is_empty() || is_secret_uri(credential_uri),
                format_args!("{path}.credential_uri"),
                "must be ate-secret://<provider>/<path>, of at most 2048 characters",
            );
            if let Some(jwt) = actor_jwt {
                self.note(token_terms(&format!("{path}.actor_jwt."), &jwt.audiences, jwt.expiration_seconds));
            }
        }
    }
}

fn is_secret_uri(uri: &str) -> bool {
    let parts = uri.strip_prefix("ate-secret://").and_then(|rest| rest.split_once('/'));
    uri.len() <= 2048
        && uri.bytes().all(|byte| byte.is_ascii_graphic())
        && parts.is_some_and(|(provider, path)| is_dns_subdomain(provider) && !path.is_empty())
}

#[cfg(test)]
mod tests {
    use loam_proto::v1::{AllPorts, HttpRule, HttpsRule, TlsPassthroughRule};

    use super::*;

    fn http(name: &str, ports: Option<Ports>) -> EgressRule {
        EgressRule { http: Some(HttpRule { hostnames: vec![name.into()], ports, effects: None }), ..Default::default() }
    }

    fn complaint(rules: Vec<EgressRule>) -> Option<String> {
        egress_rules("p", rules).err().map(|found| found.to_string())
    }

    #[test]
    fn a_hostname_is_a_name_and_nothing_else() {
        assert!(["a", "api.example.com", "*.example.com", "*", "xn--bcher-kva.example"].into_iter().all(is_pattern));
        let refused = [
            "",
            "A.com",
            "a.com.",
            "a.com:80",
            "http://a",
            "10.0.0.1",
            "::1",
            "2130706433",
            "a.*.b",
            "*a.b",
            "bücher.de",
        ];
        assert_eq!(refused.into_iter().find(|name| is_pattern(name)), None);
    }

    #[test]
    fn no_two_rules_may_decide_the_same_name_and_port_whatever_their_protocols() {
        let https = HttpsRule { hostnames: vec!["a.com".into()], ..Default::default() };
        let https = EgressRule { https: Some(https), ..Default::default() };
        let (all, only) =
            (Ports { all: Some(AllPorts {}), numbers: vec![] }, |port| Ports { all: None, numbers: vec![port] });
        assert_eq!(complaint(vec![http("a.com", None), https.clone(), http("a.com", Some(all.clone()))]), None);
        assert!(
            complaint(vec![https, http("a.com", Some(only(443)))]).unwrap().starts_with("p.rules[1].http.hostnames[0]")
        );
        assert!(complaint(vec![http("*", Some(all.clone())), http("*", Some(all))]).is_some());
    }

    #[test]
    fn passthrough_has_no_default_port() {
        let rule = TlsPassthroughRule { hostnames: vec!["a.com".into()], ports: None };
        let rule = EgressRule { tls_passthrough: Some(rule), ..Default::default() };
        assert_eq!(complaint(vec![rule]).unwrap(), "p.rules[0].tls_passthrough.ports: Required value");
    }
}
