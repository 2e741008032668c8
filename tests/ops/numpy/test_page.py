from tools import list_numpy


def test_the_coverage_page_is_current():
    text, advice = list_numpy.PAGE.read_text(), "run tools/list_numpy.py"
    assert text.startswith(list_numpy.supported()), advice
    if list_numpy.missing_heading() in text:  # what is missing depends on NumPy's version
        assert text == list_numpy.page(), advice
