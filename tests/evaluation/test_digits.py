import pytest

from glimpse_gym.evaluation.digits import choose_decimals, format_number


@pytest.mark.parametrize(
    ("values", "half_width", "expected"),
    [
        ([56.789], 9.7, ["57"]),
        ([56.789], 25, ["57"]),
        ([98.765, 9.04], 0.42, ["98.8", "9.0"]),
        ([98.765], 1.2, ["98.8"]),
        ([98.765], 1.96, ["99"]),  # the half-width rounds to 2
        ([0.028604, -0.00001], 0.00061, [".0286", ".0000"]),
        ([0.12345678], 1e-6, [".1235"]),
        ([7.0, 7.0], 0.0, ["7", "7"]),
        ([7.0, 2.5], 1e-15, ["7.0", "2.5"]),
        ([8.163265], None, ["8.16"]),
        ([12345.6], None, ["12346"]),
        ([0.0], 0.0, ["0"]),
    ],
)
def test_last_digit_follows_the_half_width(values, half_width, expected):
    decimals = choose_decimals(values, half_width)
    assert [format_number(value, decimals) for value in values] == expected
