from pipeinstr.adapters.model_names import ModelNames


class Model:
    pass


def test_models_from_one_source_share_a_name():
    names = ModelNames()
    assert [names.by_source("net", source).text() for source in "aba"] == ["net", "net #2", "net"]
    assert names.by_source("net", "b").text("predict") == "net.predict #2"


def test_twins_are_told_apart_while_both_live():
    names, first, second, third = ModelNames(), Model(), Model(), Model()
    assert [names.by_instance(model, "net").number for model in (first, second)] == [1, 2]
    del first
    assert names.by_instance(third, "net").number == 1


def test_a_model_of_another_kind_never_takes_over_a_row():
    names = ModelNames()
    assert [names.by_instance(Model(), "net", kind).number for kind in (5, 9, 5)] == [1, 2, 1]


def test_the_number_of_names_is_bounded():
    names, models = ModelNames(), [Model() for _ in range(18)]
    assert [names.by_instance(model, "net").number for model in models] == [*range(1, 17), 1, 1]
    del models[-1]
    assert names.by_instance(Model(), "net").number == 1
