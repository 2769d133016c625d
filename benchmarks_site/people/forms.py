from typing import Any

from django import forms
from django.contrib.auth.forms import UsernameField
from django.contrib.auth.models import User

from benchmarks_site.people.changes import give_role, roles_to_give


class NewPersonForm(forms.ModelForm[User]):
    role = forms.ChoiceField(
        help_text="A member reads private models, uploads and queues sweeps. Staff also manage "
        "people, tokens, prices and reviews. An admin also has all of Django’s admin."
    )

    class Meta:
        model = User
        fields = ["username"]
        field_classes = {"username": UsernameField}
        help_texts = {"username": "Letters, digits and @ . + - _ only."}

    def __init__(self, actor: User, data: Any) -> None:
        super().__init__(data)
        field: Any = self.fields["role"]
        field.choices = [(role.value, role.label) for role in roles_to_give(actor)]

    def clean_username(self) -> str:
        username: str = self.cleaned_data["username"]
        if same := User.objects.filter(username__iexact=username).first():
            advice = "" if same.is_active else " It was removed, and can be restored."
            raise forms.ValidationError(f"There is already an account {same.username}.{advice}")
        return username

    def save(self, commit: bool = True) -> User:
        give_role(self.instance, self.cleaned_data["role"])
        self.instance.set_unusable_password()
        return super().save(commit)


class AssignmentForm(forms.Form):
    person = forms.ModelChoiceField(User.objects.all())
