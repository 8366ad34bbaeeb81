//! The spans that follow an event from its socket, through the append, to fan-out on every gateway.

use lobby_protocol::Seq;
use opentelemetry::{
    Context, KeyValue,
    global::{self, BoxedSpan},
    trace::{SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, TraceState, Tracer},
};

/// From an event's arrival until it is stored or refused. It ends when dropped.
pub fn event(bytes: usize) -> Context {
    let tracer = global::tracer("lobby");
    let span = tracer.span_builder("lobby.event").with_kind(SpanKind::Server);
    let span = span.with_attributes([KeyValue::new("lobby.event.bytes", bytes as i64)]);
    Context::new().with_span(span.start_with_context(&tracer, &Context::new()))
}

/// From the first attempt to store an event until the last.
pub fn append(event: &Context) -> Context {
    let tracer = global::tracer("lobby");
    event
        .with_span(tracer.span_builder("lobby.append").with_kind(SpanKind::Producer).start_with_context(&tracer, event))
}

pub fn stored(context: &Context, seq: Seq) {
    context.span().set_attribute(KeyValue::new("lobby.seq", seq as i64));
    context.span().end();
}

pub fn failed(context: &Context, cause: &'static str) {
    context.span().set_status(Status::error(cause));
    context.span().end();
}

/// The W3C `traceparent` of a span that is sampled.
pub fn traceparent(context: &Context) -> Option<String> {
    let span = context.span();
    let span = span.span_context();
    span.is_sampled().then(|| format!("00-{}-{}-01", span.trace_id(), span.span_id()))
}

/// A gateway's hand-over of a stored event to its sockets. It ends when dropped.
pub fn fanout(traceparent: &str, seq: Seq) -> Option<BoxedSpan> {
    let mut fields = traceparent.split('-').skip(1);
    let (trace, span) = (TraceId::from_hex(fields.next()?).ok()?, SpanId::from_hex(fields.next()?).ok()?);
    let parent = SpanContext::new(trace, span, TraceFlags::SAMPLED, true, TraceState::NONE);
    let tracer = global::tracer("lobby");
    let span = tracer.span_builder("lobby.fanout").with_kind(SpanKind::Consumer);
    let span = span.with_attributes([KeyValue::new("lobby.seq", seq as i64)]);
    Some(span.start_with_context(&tracer, &Context::new().with_remote_span_context(parent)))
}
