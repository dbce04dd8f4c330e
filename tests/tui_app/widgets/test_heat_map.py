from tui_app.widgets.heat_map import HeatMap

TOKENS = {layer: [100] * 256 for layer in range(1, 61)}
TOKENS[37] = [0] * 64 + [100] * 191 + [6500]


def lines(width, height):
    return [line.plain for line in HeatMap(TOKENS, [37]).lines(width, height)]


def test_sixty_layers_of_256_experts_fit_a_small_screen_without_colour():
    shown = lines(78, 16)
    assert len(shown) <= 16
    assert max(map(len, shown)) <= 78
    text = "\n".join(shown)
    assert text.count(" 0.00") == 59
    assert "37!···▂" in text
    assert "█ 64.0" in text


def test_with_little_room_the_least_even_layers_are_kept():
    *rows, last = lines(48, 3)
    assert "37!" in "".join(rows)
    assert last.endswith("layers that are more even")
