//! The functions that an app's schema may count on.

use crate::site::Site;

/// The expected values are those of SQLite built with `SQLITE_ENABLE_MATH_FUNCTIONS`.
#[test]
fn mathematics_follows_sqlites_rules() {
    let cases = [
        (
            "sqrt(16), sqrt(' 2.25 '), sqrt(-1), sqrt(null), sqrt('4x'), sqrt(x'34'), sqrt('inf')",
            "4.0,1.5,null,null,null,null,null",
        ),
        (
            "ceil(1.5), ceiling(2), floor(-1.5), trunc(-1.5), floor('7'), ceil(9007199254740993)",
            "2.0,2,-2.0,-1.0,7,9007199254740993",
        ),
        ("log(100), log10(1000), log2(8), log(2, 4), ln(1), exp(0)", "2.0,3.0,3.0,2.0,0.0,1.0"),
        ("ln(0), log(-1), log(1, 5), log(0, 5), log(2, 0), log2('a')", "null,null,null,null,null,null"),
        ("pow(2, 3), power(4, 0.5), pow(2, null), mod(7, 4), mod(-7, 4), mod(1, 0)", "8.0,2.0,null,3.0,-3.0,null"),
        ("degrees(pi()), radians(180) = pi(), degrees(atan2(1, 0)), degrees(atan(1))", "180.0,1,90.0,45.0"),
        ("sin(0), cos(0), tan(0), asin(0), acos(1), acos(2)", "0.0,1.0,0.0,0.0,0.0,null"),
        ("sinh(0), cosh(0), tanh(0), asinh(0), acosh(1), atanh(0), acosh(0)", "0.0,1.0,0.0,0.0,0.0,0.0,null"),
    ];
    let site = Site::new("sqlite");
    site.sql("create table seen (results, n integer, root as (sqrt(n)))").sql("create index roots on seen (ln(n))");
    for (calls, expected) in cases {
        site.job(
            "Job",
            &format!("sql = '''replace into seen (rowid, results, n) values (1, json_array({calls}), 9)'''"),
        );
        site.ok("dispatch Job --sync");
        assert_eq!(site.column("select results || root from seen"), [format!("[{expected}]3.0")], "{calls}");
    }
}
