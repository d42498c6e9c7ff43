import functools
import gc

from codegen.runtime import _references as references


def test_a_function_is_replaced_wherever_it_is_held_and_put_back():
    def make(answer):
        return lambda *_: answer

    pair = (make("old"), make("new"))

    def holders(function):
        class Holder:
            method, static = function, staticmethod(function)

        instance, table, items = Holder(), {"f": function}, [function]
        instance.own, partial = function, functools.partial(function, 1)
        return lambda: {
            *(instance.method(), instance.static(), instance.own()),
            *(table["f"](), items[0](), partial(), function()),
        }

    answers = holders(pair[0])
    with references.replaced([pair]):
        assert answers() == {"new"}
    assert answers() == {"old"}


def test_many_functions_share_their_searches_of_the_heap(monkeypatch):
    searches, search = [], gc.get_referrers
    monkeypatch.setattr(gc, "get_referrers", lambda *a: searches.append(0) or search(*a))
    table = {number: lambda: "old" for number in range(300)}
    with references.replaced([(old, lambda: "new") for old in table.values()]):
        assert {function() for function in table.values()} == {"new"}
    assert {function() for function in table.values()} == {"old"}
    assert len(searches) <= 6
