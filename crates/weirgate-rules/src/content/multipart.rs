//! Multipart forms. Parsers agree only on well-formed ones, so the fields of any other are ambiguous.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use memchr::memmem;
use mime::Mime;

use super::found::{Certainty, FieldCollector};
use super::media_type::{is_legacy, parse_type};

const MAX_PARTS: usize = 1000;
/// Rack takes a part with a longer `Content-Disposition` for one with no name.
const MAX_DISPOSITION_BYTES: usize = 1536;

pub(super) fn read(body: &Bytes, media: &Mime, collector: &mut FieldCollector<'_>) {
    // The whole body is here, so nothing is ever waited for.
    if read_parts(body, media, collector).now_or_never().flatten().is_none() {
        collector
            .mark_all_ambiguous("cannot be read, since the body is not a plain multipart form");
    }
}

async fn read_parts(body: &Bytes, media: &Mime, collector: &mut FieldCollector<'_>) -> Option<()> {
    let boundary = boundary(media)?;
    let delimiters = memmem::find_iter(body, &format!("--{boundary}")).count();
    if delimiters > MAX_PARTS + 1 {
        return None;
    }
    let stream = futures_util::stream::iter([Ok::<_, Infallible>(body.clone())]);
    let mut form = multer::Multipart::new(stream, boundary);
    let mut parts = 0;
    while let Some(part) = form.next_field().await.ok()? {
        parts += 1;
        let name = name(&part)?;
        if has_other_name(part.headers(), &name, collector) {
            return None;
        }
        let fields: Vec<_> = collector.named(&name).collect();
        if fields.is_empty() {
            continue;
        }
        let headers = part.headers().clone();
        let value = part.bytes().await.ok()?;
        for (field, reach) in fields {
            collector.add(field, reach, Certainty::Declared, &value);
            if !is_plain(&headers, &value) {
                collector.mark_ambiguous(field, "must be sent as it is, in UTF-8");
            }
        }
    }
    // A lenient parser would find further parts at the other delimiters.
    (delimiters == parts + 1).then_some(())
}

/// The boundary, if all parsers agree on it. PHP takes the first parameter that contains the word
/// `boundary`.
fn boundary(media: &Mime) -> Option<&str> {
    let (name, value) = media.params().find(|(name, value)| {
        name.as_str().contains("boundary") || value.as_str().to_lowercase().contains("boundary")
    })?;
    let named_so = media.params().filter(|(name, _)| name.as_str().contains("boundary")).count();
    (name == mime::BOUNDARY && named_so == 1 && is_read_alike(value.as_str()))
        .then(|| value.as_str())
}

/// Within quotes, some parsers trim, some unescape, and some stop at a semicolon.
fn is_read_alike(boundary: &str) -> bool {
    (1..=200).contains(&boundary.len())
        && boundary.trim() == boundary
        && !boundary.contains([';', '\\', '"'])
}

/// The part's name, or `None` if parsers could differ on it. That includes a part with no name, in any kind
/// of multipart body: Rack names it by its `Content-ID`, its file name or its type.
fn name(part: &multer::Field<'_>) -> Option<String> {
    let mut lines = part.headers().get_all(CONTENT_DISPOSITION).iter();
    let line = lines.next().filter(|_| lines.next().is_none())?.as_bytes();
    if line.len() > MAX_DISPOSITION_BYTES {
        return None;
    }
    let is_name = |parameter: &&[u8]| {
        let parameter = parameter.trim_ascii_start();
        parameter.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"name"))
    };
    let mut names = line.split(|&byte| byte == b';').filter(is_name);
    let written = names.next().filter(|_| names.next().is_none())?.trim_ascii();
    let name = part.name().filter(|name| !name.is_empty() && !name.contains(['\\', '"', '\'']))?;
    let is_as_read = [format!("name=\"{name}\""), format!("name={name}")]
        .iter()
        .any(|plain| plain.as_bytes() == written);
    is_as_read.then(|| percent_encoding::percent_decode_str(name).decode_utf8_lossy().into())
}

/// Rack searches a part's headers as one text. It finds a `Content-Disposition` inside another
/// header, and falls back on `Content-ID` where it cannot read the name.
fn has_other_name(headers: &HeaderMap, name: &str, collector: &FieldCollector<'_>) -> bool {
    headers.iter().any(|(header, value)| {
        let line = format!("{header}:{}", String::from_utf8_lossy(value.as_bytes()));
        let line = line.to_ascii_lowercase();
        let id = line.split_once("content-id:").map(|(_, id)| id.trim());
        line.rfind("content-disposition:").is_some_and(|at| at > 0)
            || id.is_some_and(|id| {
                !id.eq_ignore_ascii_case(name) && collector.named(id).next().is_some()
            })
    })
}

/// Go undoes quoted-printable, Django undoes base64, and Node's busboy obeys the part's charset.
fn is_plain(headers: &HeaderMap, value: &[u8]) -> bool {
    let is_unencoded = headers.get_all("content-transfer-encoding").iter().all(|coding| {
        ["7bit", "8bit", "binary"]
            .iter()
            .any(|plain| coding.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    });
    let is_utf8 = headers.get_all(CONTENT_TYPE).iter().all(|text| {
        let is_legacy = parse_type(text.as_bytes()).and_then(|media| is_legacy(&media).ok());
        is_legacy.is_some_and(|is_legacy| !is_legacy || value.is_ascii())
    });
    is_unencoded && is_utf8
}
