//! Eloquent's word forms.

/// Laravel's `Str::snake`, which unlike most splits `HTTPLog` into `h_t_t_p_log`.
pub fn snake(name: &str) -> String {
    let mut snake = String::new();
    for (index, letter) in name.char_indices() {
        if index > 0 && letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

/// Laravel's `Str::studly`, which keeps the capitals inside a word.
pub fn studly(name: &str) -> String {
    let capitalize = |word: &str| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        first.to_uppercase() + rest
    };
    name.split(['_', '-']).map(capitalize).collect()
}

pub fn plural(snake: &str) -> String {
    inflect_last_word(snake, 2)
}

pub fn singular(snake: &str) -> String {
    inflect_last_word(snake, 1)
}

fn inflect_last_word(snake: &str, count: isize) -> String {
    let (before, last) = snake.split_at(snake.rfind('_').map_or(0, |at| at + 1));
    format!("{before}{}", pluralizer::pluralize(last, count, false))
}
