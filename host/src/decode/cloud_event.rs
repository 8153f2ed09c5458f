//! CloudEvents, in both modes of their Kafka binding. The two modes give the same event.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use memchr::memmem::Finder;

use super::{
    Contents, Envelope,
    fields::{Fields, RawField, header},
    json::{self, Body, Object},
};
use crate::model::{Header, Message};

const STRUCTURED_TYPE: &[u8] = b"application/cloudevents";
static SPECVERSION: LazyLock<Finder> = LazyLock::new(|| Finder::new("specversion"));

const NO_OBJECT: &str = "The content type promises a CloudEvent, but the body is not one JSON \
    object. Send one event per record, or set `format = \"plain\"` and `id` for the topic.";
const NO_BASE64: &str = "The CloudEvent's `data_base64` is not base64. Fix its producer.";

struct CloudEvent;

impl Envelope for CloudEvent {
    fn field<'a>(&self, fields: &Fields<'a>, _: &str, short_name: &str) -> Option<RawField<'a>> {
        fields.attribute(short_name)
    }
}

/// Removes a CloudEvent's envelope, and leaves any other record as it is.
pub(super) fn open<'a>(
    contents: &mut Contents<'a>,
    headers: &[Header],
    body: &Body<'a>,
) -> Result<(), Message> {
    let content_type =
        header(headers, "content-type").and_then(|value| RawField::Bytes(value).text());
    let declared = content_type.as_ref().is_some_and(|content_type| {
        let start = content_type.as_bytes().get(..STRUCTURED_TYPE.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(STRUCTURED_TYPE))
    });
    let in_headers = header(headers, "ce_id").is_some();
    let recognised =
        |body: &Object| ["specversion", "id", "source"].iter().all(|name| body.get(name).is_some());
    let opened = match (declared || body.may_have(&SPECVERSION)).then(|| body.object()).flatten() {
        Some(body) if declared || (!in_headers && recognised(body)) => structured(contents, body),
        _ if in_headers => {
            binary(contents, headers, content_type);
            Ok(())
        }
        _ if declared => Err(NO_OBJECT.into()),
        _ => return Ok(()),
    };
    contents.envelope = Some(&CloudEvent);
    contents.attributes.sort_by(|a, b| a.0.cmp(&b.0));
    opened
}

/// Binary mode: the attributes are in `ce_` headers, and the body is the payload.
fn binary(contents: &mut Contents, headers: &[Header], content_type: Option<Cow<str>>) {
    if let Some(content_type) = content_type {
        contents.attributes.push(("datacontenttype".into(), content_type.into()));
    }
    for header in headers {
        let name = header.name.to_ascii_lowercase();
        let name = name.strip_prefix("ce_").or_else(|| name.strip_prefix("ce-"));
        // A value that is not UTF-8 is left out: a lossy one could give two events one id.
        let value = header.value.and_then(|value| match name? {
            "id" => str::from_utf8(value).ok().map(Cow::Borrowed),
            _ => RawField::Bytes(value).text(),
        });
        if let (Some(name), Some(value)) = (name, value) {
            contents.attributes.push((name.into(), value.into()));
        }
    }
}

/// Structured mode: the body is a JSON object that holds the attributes and the payload.
fn structured<'a>(contents: &mut Contents<'a>, body: &Object<'a>) -> Result<(), Message> {
    contents.attributes = body.attributes(&["data", "data_base64"]);
    let data_type = contents.payload_type.take().filter(|_| body.get("data_base64").is_none());
    contents.payload_type = data_type.and_then(|envelope| envelope.field("data").cloned());
    let present = |name| body.get(name).filter(|value| *value != "null");
    let data_is_json = present("datacontenttype").and_then(json::string).is_none_or(|declared| {
        let media_type = declared.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        media_type.ends_with("/json") || media_type.ends_with("+json")
    });
    contents.payload = None;
    if let Some(data) = present("data") {
        contents.payload = Some(match json::string(data) {
            Some(text) if !data_is_json => text.into_owned().into_bytes().into(),
            _ => data.as_bytes().into(),
        });
    } else if let Some(encoded) = present("data_base64") {
        let data = json::string(encoded).and_then(|text| BASE64_STANDARD.decode(&*text).ok());
        contents.payload = Some(Cow::Owned(data.ok_or(NO_BASE64)?));
    }
    Ok(())
}
