import pytest

import rowpack
from rowpack import reference


@pytest.fixture(params=[rowpack, reference], ids=["rust", "reference"])
def parsers(request):
    """Each of the two modules that have the seven parsing functions."""
    return request.param
