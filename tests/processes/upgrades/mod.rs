//! From the release to today: what it stored opens whole, and its binary serves beside today's.

mod format_2;
mod samples;
mod side_by_side;
mod streams;
