import dataclasses

import pytest

import pij


def test_a_users_text_stays_text(reading):
    name = "<script>$\\bad$</script>"
    hostile = dataclasses.replace(
        reading,
        nats={name: reading.nats["else"]},
        nats_interval={name: reading.nats_interval["else"]},
        warnings=[pij.Doubt("overlap", name)],
        target=name,
    )
    html = hostile._repr_html_()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;") == 4


def test_the_bars_show_the_means_and_every_seed(reading):
    (axes,) = reading.figures()["bars"].axes
    for bar, dots, nats in zip(axes.patches, axes.lines, reading.nats.values(), strict=True):
        assert bar.get_width() == pytest.approx(nats.mean())
        assert dots.get_xdata().tolist() == nats.tolist()
