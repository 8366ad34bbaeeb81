//! Line plots over a run's seconds, as inline SVG.

use std::io;

use plotters::prelude::*;

use crate::recorder::Sample;

const COLOURS: [RGBColor; 3] = [RGBColor(43, 123, 214), RGBColor(217, 119, 6), RGBColor(168, 85, 199)];
/// Shows on a light page and on a dark one.
const GRID: RGBAColor = RGBAColor(128, 128, 128, 0.3);

pub type Series = (&'static str, fn(&Sample) -> Option<f64>);

fn short(value: f64) -> String {
    let (value, unit) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{unit}", (value * 1e4).round() / 1e4)
}

/// Nothing, if no series has a value.
pub fn plot(title: &str, timeline: &[Sample], series: &[Series]) -> String {
    let values = series.iter().flat_map(|(_, value)| timeline.iter().filter_map(value));
    let Some(most) = values.reduce(f64::max).filter(|most| *most > 0.0) else { return String::new() };
    let mut svg = String::new();
    match draw(SVGBackend::with_string(&mut svg, (800, 228)), timeline, series, most) {
        Ok(()) => {
            format!("<h2>{title}</h2>{}", svg.replacen("<svg", &format!(r#"<svg role="img" aria-label="{title}""#), 1))
        }
        Err(error) => format!("<h2>{title}</h2><p>It could not be drawn ({error}).</p>\n"),
    }
}

fn draw(
    svg: SVGBackend<'_>,
    timeline: &[Sample],
    series: &[Series],
    most: f64,
) -> Result<(), DrawingAreaErrorKind<io::Error>> {
    let (area, end) = (svg.into_drawing_area(), timeline.last().map_or(1.0, |sample| sample.seconds));
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_right(20)
        .x_label_area_size(24)
        .y_label_area_size(54)
        .build_cartesian_2d(0.0..end, 0.0..most * 1.18)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GRID)
        .y_labels(6)
        .x_label_formatter(&|seconds| format!("{} s", short(*seconds)))
        .y_label_formatter(&|value| short(*value))
        .draw()?;
    for ((name, value), colour) in series.iter().zip(COLOURS) {
        let style = colour.stroke_width(2);
        // A second without a value breaks the line, and a lone value is a dot.
        let lines = timeline.split(|sample| value(sample).is_none()).flat_map(|stretch| {
            let points = stretch.iter().filter_map(|sample| Some((sample.seconds, value(sample)?)));
            LineSeries::new(points, style).point_size(if stretch.len() == 1 { 2 } else { 0 })
        });
        chart.draw_series(lines)?.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
    }
    if series.len() > 1 {
        chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).draw()?;
    }
    area.present()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plot of one value a second, of which a negative one is missing.
    fn plotted(values: &[f64]) -> String {
        let sample = |(second, value): (u32, &f64)| Sample {
            seconds: second.into(),
            sockets: 0,
            per_second: *value,
            latency_ms: None,
        };
        let timeline: Vec<_> = (1..).zip(values).map(sample).collect();
        plot("Work", &timeline, &[("", |sample| Some(sample.per_second).filter(|value| *value >= 0.0))])
    }

    #[test]
    fn an_axis_has_round_labels_and_covers_the_largest_value() {
        let labels = |most| {
            let svg = plotted(&[most]);
            svg.lines().filter(|line| !line.starts_with('<') && !line.ends_with(" s")).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(0.7), "0 0.2 0.4 0.6 0.8");
        assert_eq!(labels(100.0), "0 20 40 60 80 100");
        assert_eq!(labels(1_300_000.0), "0 500k 1M 1.5M");
    }

    #[test]
    fn a_lone_value_is_a_dot_and_no_value_is_no_plot() {
        assert_eq!(plotted(&[1.0, 2.0, -1.0, 3.0, -1.0, 4.0, 5.0]).matches("<circle").count(), 1);
        assert_eq!(plotted(&[-1.0, 0.0]), "");
    }
}
