"""import-linter is set to ignore imports under TYPE_CHECKING, so circles among them are looked for here."""

import grimp


def test_no_module_of_proofs_imports_itself_by_way_of_another():
    graph = grimp.build_graph("hf_selfprove", cache_dir=None)
    for module in graph.find_children("hf_selfprove.proofs"):
        for imported in graph.find_modules_directly_imported_by(module):
            assert not graph.find_shortest_chain(imported, module)
