//! A report as one HTML file.

use super::{Report, plot::plot};

const STYLE: &str = "\
:root{color-scheme:light dark}\
body{font:15px/1.5 system-ui,sans-serif;max-width:800px;margin:2rem auto;padding:0 1rem}\
h1{margin-bottom:0}h2{font-size:1rem;margin:1.5rem 0 0}\
.held{color:#1a9850}.failed{color:#e0382d}.held,.failed{font-weight:600;margin-top:0}\
table{border-collapse:collapse;width:100%}\
th,td{text-align:left;vertical-align:top;padding:.25rem 1rem .25rem 0;border-bottom:1px solid rgba(128,128,128,.3)}\
th{white-space:nowrap}td{overflow-wrap:anywhere}\
svg{max-width:100%;height:auto}text{font:12px system-ui,sans-serif;fill:currentColor}";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn page(report: &Report) -> String {
    let title = format!("lobby load: {} on {}", report.scenario, report.peer);
    let (class, verdict) = (if report.ok { "held" } else { "failed" }, report.verdict());
    let row =
        |(name, value): &(String, String)| format!("<tr><th>{}</th><td>{}</td></tr>\n", escape(name), escape(value));
    let rows: String = report.rows().iter().map(row).collect();
    let (timeline, work) =
        (&report.timeline, if report.sockets == 0 { "Reads a second" } else { "Deliveries a second" });
    let plots = [
        plot(
            "Latency, ms",
            timeline,
            &[
                ("p50", |sample| Some(sample.latency_ms?.p50)),
                ("p99", |sample| Some(sample.latency_ms?.p99)),
                ("max", |sample| Some(sample.latency_ms?.max)),
            ],
        ),
        plot(work, timeline, &[("", |sample| Some(sample.per_second))]),
        plot("Connected sockets", timeline, &[("", |sample| Some(sample.sockets as f64))]),
    ]
    .concat();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<p class="{class}">{verdict}</p>
<table>
{rows}</table>
{plots}</html>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_server_said_stays_text() {
        let page = page(&Report { violations: vec!["<script>&".into()], ..Report::default() });
        assert!(page.contains("<td>&lt;script&gt;&amp;</td>") && !page.contains("<script"));
    }
}
